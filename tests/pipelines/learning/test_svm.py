import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVC

from pipelines.learning.svm import Machine, train_machine


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([0.1, 10, 1000]), st.sampled_from([0.02, 0.5, 8]))
def test_the_labels_are_scikit_learns(seed, penalty, gamma):
    rng = np.random.default_rng(seed)
    samples, others = rng.standard_normal((300, 5)), 2 * rng.standard_normal((5000, 5), "f4")
    fitted = SVC(C=penalty, gamma=gamma).fit(
        samples, samples[:, 0] * samples[:, 1] > rng.random(300)
    )
    assert np.array_equal(Machine.of(fitted).predict(others), fitted.predict(others))


def test_the_grid_search_finds_the_kernel_that_a_ring_needs():
    samples = np.random.default_rng(0).uniform(-2, 2, (400, 2))
    labels = np.abs(np.hypot(*samples.T) - 1.2) < 0.4
    machine = train_machine(samples, labels, {"C": [10], "gamma": [0.001, 2]})
    assert machine.gamma == 2
    assert np.mean(machine.predict(samples) == labels) > 0.95
