"""A follow-up's whole job, beside elastix's registration alone."""

from datetime import date

import numpy as np

from agent.demo.scanner import T2
from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study, slices_of
from pipelines.imaging.geometry import voxels
from pipelines.imaging.scores import dice
from tests.benchmarks import beside
from tests.benchmarks._jobs import time_job
from tests.benchmarks._peers import elastix
from tests.benchmarks.pipelines.followup_accuracy import PAROTIDS, visit

if __name__ == "__main__":
    (first, glands), (second, truth) = visit(0), visit(1, "shrunk")
    before = slices_of(first, "MR", **new_study("B", date(2024, 1, 1)), **T2)
    after = slices_of(second, "MR", **new_study("B"), **T2)
    carried, theirs = elastix(second, first, [glands[name] for name in PAROTIDS])
    for names in (PAROTIDS, glands):
        drawing = draw_structures({name: glands[name] for name in names}, before)
        ours, masks = time_job([*before, drawing, *after])
        dices = [
            np.mean([dice(m, voxels(truth[n])) for m, n in zip(found, PAROTIDS, strict=True)])
            for found in ([voxels(masks[name]) for name in PAROTIDS], carried)
        ]
        accuracy = "Parotid Dice {:.3f}; by elastix {:.3f}.".format(*dices)
        beside(f"A follow-up job, {len(names)} glands", ours, "elastix", theirs, accuracy)
