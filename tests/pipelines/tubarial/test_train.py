from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pipelines.contract import InputError
from pipelines.imaging.geometry import centroid, on_grid, upright, voxels
from pipelines.imaging.scores import dice
from pipelines.learning.validation import Trial, folds_of, summarise
from pipelines.models import BUNDLED, Model, ModelDestination
from pipelines.tubarial import ESTIMATE, TUBARIALS, train
from pipelines.tubarial.patches import Gland, distort
from pipelines.tubarial.predict import Slicer, bridge_gaps
from pipelines.tubarial.report import size_of, sizes_compared
from pipelines.tubarial.settings import PAPER, Settings

pytestmark = pytest.mark.slow

TINY = Settings(widths=(12, 24), context_mm=(0,))


def patient(seed):
    """Two bright glands, of which the left is the longer."""
    rng, (z, y, x) = np.random.default_rng(seed), np.ogrid[-30:30:2.5, -30:30:2, -40:40:2]
    masks = {
        name: ((x - at) / 6) ** 2 + ((y - rng.uniform(-2, 2)) / 7) ** 2 + (z / length) ** 2 < 1
        for name, at, length in zip(TUBARIALS, (15, -15), (17, 11), strict=True)
    }
    hu = 150 * np.logical_or(*masks.values()) + rng.normal(0, 10, masks[TUBARIALS[0]].shape)
    ct = upright(hu.astype(np.float32), (2, 2, 2.5), (-40, -30, -30))
    return [Gland(f"p{seed}", n, ct, on_grid(mask, ct), np.zeros(3)) for n, mask in masks.items()]


def trained(folder, epochs, settings=TINY, start=None, patients=4):
    folder.mkdir(exist_ok=True)
    glands = [gland for seed in range(patients) for gland in patient(seed)]
    course = train.TrainingSettings(TUBARIALS, settings, epochs, 2, start)
    return train.train(
        glands, [], course, ModelDestination(folder, "m", "", ""), lambda *_: lambda *_: None
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("model"), 12)


def test_one_model_draws_both_sides_of_an_unseen_patient(model):
    unseen = patient(99)
    found = Slicer.load(model).glands(unseen[0].ct, np.zeros(3))
    assert [centroid(each.mask)[0] for each in found] == pytest.approx([15, -15], abs=1)
    assert all(
        dice(voxels(a.mask), voxels(b.mask)) > 0.8 for a, b in zip(found, unseen, strict=True)
    )


def test_the_report_has_the_papers_two_tables(model):
    scores = model.card.scores
    assert list(scores) == ["fold 1", "fold 2", "overall", "length_mm", "radius_mm"]
    folds = [scores[fold]["dice"] for fold in ("fold 1", "fold 2")]
    assert scores["overall"]["dice"] == pytest.approx(np.mean(folds), abs=1e-4)
    assert scores["length_mm"]["labels"] == pytest.approx(27.5, abs=2.5)


def test_nothing_of_a_scored_patient_is_learnt_or_tuned_on(tmp_path, monkeypatch):
    seen, scored, fit, try_out = [], [], train.fit_slicer, train.try_out
    monkeypatch.setattr(train, "fit_slicer", lambda g, *rest: seen.append(g) or fit(g, *rest))
    monkeypatch.setattr(train, "try_out", lambda s, g: scored.append(g) or try_out(s, g))
    trained(tmp_path, 1)
    for learnt, tried in zip(seen[:2], scored, strict=True):
        assert len(tried) == 4
        assert not {each.patient for each in learnt} & {each.patient for each in tried}


def test_training_goes_on_from_a_model(model, tmp_path):
    further, fresh = trained(tmp_path / "a", 1, start=model), trained(tmp_path / "b", 1)
    assert further.card.training["from"] == model.version
    assert further.card.scores["overall"]["dice"] > 0.7 > fresh.card.scores["overall"]["dice"]


def test_a_run_from_the_estimate_scores_it_and_may_draw_beyond_it(tmp_path):
    estimate = Model.open(BUNDLED / ESTIMATE)
    far_back = [replace(each, midpoint=np.array([0, -35, 0])) for each in patient(0)]
    settings = train.TrainingSettings(TUBARIALS, TINY, 1, 2, estimate, estimate)
    destination = ModelDestination(tmp_path, "m", "", "")
    card = train.train(far_back, patient(1), settings, destination, lambda *_: lambda *_: None).card
    drawn = Slicer.load(estimate).glands(patient(1)[0].ct, np.zeros(3))
    dices = [dice(voxels(a.mask), voxels(b.mask)) for a, b in zip(drawn, patient(1), strict=True)]
    assert card.scores[ESTIMATE]["cases"] == 2
    assert card.scores[ESTIMATE]["dice"] == pytest.approx(np.mean(dices), abs=1e-3)
    assert not card.is_estimate
    assert card.preprocessing["settings"]["tissue_hu"] is None
    assert card.preprocessing["settings"]["high_mm"][1] > 35 + 7


def test_the_papers_way_learns_from_whole_slices_one_at_a_time(tmp_path):
    settings, losses = PAPER.model_copy(update={"widths": (12, 24)}), []
    course, plan = (
        train.TrainingSettings(TUBARIALS, settings, 8, 2),
        ModelDestination(tmp_path, "m", "", ""),
    )
    slicer = train.fit_slicer(
        patient(0), course, plan, "all", lambda *_: lambda _, loss: losses.append(loss)
    )
    assert len(losses) == 8 * sum(len(gland.slab(slicer.settings)) for gland in patient(0))
    assert np.mean(losses[-20:]) < 0.5 * np.mean(losses[:20])


def test_a_short_gap_is_interpolated_and_a_long_one_is_not():
    slices = np.zeros((12, 2, 2), np.float32)
    slices[[0, 3, 11]] = np.reshape([0.9, 0.6, 0.9], (3, 1, 1))
    bridged = bridge_gaps(upright(slices, (1, 1, 3), (0, 0, 0)), 0.5)
    assert [bridged[0, 0, z] for z in range(5)] == pytest.approx([0.9, 0.8, 0.7, 0.6, 0])


def cylinder(radius_mm, slices):
    rows, columns = np.ogrid[-15:15:0.25, -15:15:0.5]
    mask = np.zeros((20, 120, 60), bool)
    mask[:slices] = np.hypot(rows, columns) < radius_mm
    return upright(mask, (0.5, 0.25, 3), (0, 0, 0))


def test_a_cylinders_length_and_radius_are_measured():
    assert size_of(cylinder(8, 15)) == pytest.approx((45, 8), abs=0.05)


def test_sizes_are_compared_in_pairs_and_a_miss_scores_nothing():
    counts = [(5, 6), (10, 12), (15, 16)]
    trials = [Trial.of(cylinder(8, a), cylinder(8, b)) for a, b in counts]
    trials.append(Trial.of(cylinder(8, 5), cylinder(8, 0)))
    p = stats.ttest_1samp([3, 6, 3], 0).pvalue
    assert sizes_compared(trials)["length_mm"]["p"] == pytest.approx(p, abs=1e-4)
    expected = sum(2 * a / (a + b) for a, b in counts) / 4
    assert summarise(trials)["dice"] == round(expected, 4)
    assert summarise(trials)["missed"] == 1


@given(st.sets(st.text(), min_size=5))
def test_every_patient_is_in_one_fold(patients):
    folds = folds_of(patients, 5)
    assert sorted(name for fold in folds for name in fold) == sorted(patients)
    assert np.ptp([len(fold) for fold in folds]) <= 1


def test_too_few_patients_for_the_folds_are_named():
    with pytest.raises(InputError, match="5 folds need 5 patients, and there are 2"):
        folds_of({"a", "b"}, 5)


@given(st.integers(0, 1000))
def test_augmentation_bends_a_slice_and_never_folds_it(seed):
    pixels = torch.stack(torch.meshgrid(*[torch.arange(40.0)] * 2, indexing="xy"), -1)
    bent = distort(np.random.default_rng(seed), pixels, 2)
    assert not torch.allclose(bent, pixels, atol=0.05)
    assert bent[..., 0].diff(dim=1).min() > 0 < bent[..., 1].diff(dim=0).min()
