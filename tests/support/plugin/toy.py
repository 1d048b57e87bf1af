"""A quick plug-in pipeline, without torch. A scan's first voxel tells it to misbehave."""

import gc
import multiprocessing
import os
import time
from dataclasses import replace
from functools import partial

import numpy as np
import SimpleITK as sitk

from pipelines.contract import (
    Code,
    EarlierCT,
    Finding,
    Map,
    NeedsBaseline,
    NeedsBaselineOrCT,
    NeedsEarlierCT,
    NeedsModel,
    NeedsModels,
    NeedsPairedCT,
    NeedsSearchBox,
    NeedsTimeSeries,
    NeedsVariants,
    NeedsVolume,
    Outcome,
    Pipeline,
    Registration,
    Result,
    Structure,
)
from pipelines.imaging.geometry import volume_cm3
from pipelines.submodels import attempt, credited, joined

HANG, DIE, RAISE, WAIT, POOL = 1, 2, 3, 4, 5
LEFT, RIGHT, STEM = 700, 800, 900


def run(scan):
    order = scan.image[0, 0, 0]
    if order == HANG:
        time.sleep(3600)
    while order == WAIT and not os.path.exists(os.environ["TOY_GATE"]):  # noqa: PTH110
        time.sleep(0.1)
    if order == POOL:
        for method in ("fork", "spawn"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                assert pool.apply(abs, [-1]) == 1
                pool.apply_async(time.sleep, [3600])
        del pool
        gc.collect()  # or its semaphores are reported as leaked
    if order == DIE:
        os._exit(9)
    if order == RAISE:
        raise ZeroDivisionError("on purpose")
    if not volume_cm3(scan.image > 500):
        return Result()
    levels = {"Parotid_L": LEFT, "Parotid_R": RIGHT, "Brainstem": STEM}
    return Result(
        [
            Structure(name, abs(scan.image - level) < 50, main=name != "Brainstem")
            for name, level in levels.items()
        ]
    )


PIPELINE = Pipeline(version="7", inputs={"scan": NeedsVolume()}, draws_on="scan", run=run)


def follow(scans, baseline):
    """The same boxes, on the scan with the most signal."""
    scan = max(scans, key=lambda each: volume_cm3(each.image > 500))
    found = [each for each in run(scan).structures if each.name in baseline.masks]
    before = {name: volume_cm3(mask) for name, mask in baseline.masks.items()}
    found = [replace(each, baseline_cm3=before[each.name], change_margin=4.23) for each in found]
    return Result(found, drawn_on=scan)


FOLLOWUP = Pipeline("1", {"scans": NeedsVariants(), "baseline": NeedsBaseline()}, "scans", follow)


def dynamic(series, box):
    """The left box, on the last time point. It is held unless a search box came."""
    gland = abs(series.frames[0].image - LEFT) < 50
    doubts = [Finding(str(list(series.seconds)), Outcome.HELD if box is None else Outcome.RELEASED)]
    maps = [Map("First", series.frames[0].image), *([Map("Box", box)] if box else [])]
    return Result([Structure("GTVp", gland, role="GTV")], doubts, series.frames[-1], maps=maps)


DCE = Pipeline("1", {"series": NeedsTimeSeries(), "box": NeedsSearchBox()}, "series", dynamic)


LABELS = Pipeline(
    "1", {"pet": NeedsVolume(), "ct": NeedsPairedCT()}, "ct", lambda pet, ct: run(ct), None, True
)
MODELLED = Pipeline(
    "1", {"scan": NeedsVolume(), "model": NeedsModel("toy")}, "scan", lambda scan, model: run(scan)
)


def guest(scan):
    """A box of its own. The scan's second voxel tells it to misbehave."""
    if scan.image[1, 0, 0] == RAISE:
        raise ZeroDivisionError("on purpose")
    mask = scan.image < -5000
    mask[10:12, 2:4, 4:6] = 1
    return Result([Structure("Bones", mask)])


GUEST = Pipeline("2", {"scan": NeedsVolume()}, "scan", guest)


def draw_as(model, scan):
    """Its card's structures, a little smaller."""
    masks = {each.name: each.mask for each in run(scan).structures}
    for mask in masks.values():
        mask[:, :, 7:] = 0
    return Result([Structure(name, masks[name]) for name in model.card.structures])


def several(scan, others):
    parts = (attempt(model.card.name, partial(draw_as, model, scan)) for model in others)
    return joined(credited("own", run(scan)), *parts)


SEVERAL = Pipeline("1", {"scan": NeedsVolume(), "others": NeedsModels("toys")}, "scan", several)


def inherited(scan, earlier, own=()):
    """Each contour stays where it was. The registration is the clinic's, or else none at all."""
    if earlier is None:
        return Result(own)
    shifts = sitk.Image([2, 2, 2], sitk.sitkVectorFloat32)
    moved = Registration(earlier.scan, earlier.start or np.eye(4), shifts)
    notes = [Finding("Carried.", Outcome.HELD), *map(Finding, earlier.notes)]
    return Result([*own, *earlier.structures], notes, scan, registration=moved)


def propose(scans, baseline):
    if not isinstance(baseline, EarlierCT):
        return follow(scans, baseline)
    stranger = Result(findings=[Finding("Another's?", Outcome.HELD, Code.ANOTHER_PERSON)])
    return inherited(scans[0], baseline) if run(scans[0]).structures else stranger


REPLAN = Pipeline(
    "1",
    {"scan": NeedsVolume(), "earlier": NeedsEarlierCT()},
    "scan",
    lambda scan, earlier=None: inherited(scan, earlier, run(scan).structures),
)
PROPOSAL = replace(
    FOLLOWUP, inputs={**FOLLOWUP.inputs, "baseline": NeedsBaselineOrCT()}, run=propose
)
