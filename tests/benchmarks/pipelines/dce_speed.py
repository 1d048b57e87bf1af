"""Studies of the paper's size and of a large one, and classification beside scikit-learn's."""

import numpy as np
from sklearn.svm import SVC

from agent.demo.dce import dce_study
from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study
from agent.inputs.search_box import SEARCH_BOX
from pipelines.dce.cascade import Tissue
from pipelines.dce.curves import features_of
from pipelines.dce.train import simulated_curves
from pipelines.learning.svm import Machine
from tests.benchmarks import beside, median_seconds
from tests.benchmarks._jobs import time_job, time_job_alone

if __name__ == "__main__":
    run = dce_study(0, 5.9, 380, size=(144, 144, 20)).series(**new_study("B"))
    seconds, _ = time_job([image for each in run for image in each])
    print(f"A job of 144 x 144 x 20 x {len(run)}, with no box: {seconds:.2f} s")

    curves, labels, _ = simulated_curves(0, 250)
    features = features_of(curves)
    fitted = SVC(C=10, gamma=0.3).fit(features, labels == Tissue.TUMOUR)
    machine, rng = Machine.of(fitted), np.random.default_rng(0)
    voxels = rng.choice(features, 100_000) + 0.1 * rng.standard_normal((100_000, 5), "f4")
    ours, theirs = (median_seconds(lambda m=m: m.predict(voxels)) for m in (machine, fitted))
    differing = np.count_nonzero(machine.predict(voxels) != fitted.predict(voxels))
    beside("Classification", ours, "SVC.predict", theirs, f"{differing} of 100,000 labels differ.")

    large = dce_study(0, 4.75, 380, size=(256, 256, 60))
    run = large.series(**new_study("B"))
    images, name = [image for each in run for image in each], f"256 x 256 x 60 x {len(run)}"
    time_job_alone(f"{name}, with no box", images)
    time_job_alone(
        f"{name}, with a box", [*images, draw_structures({SEARCH_BOX: large.box}, run[0])]
    )
