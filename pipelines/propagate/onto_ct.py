"""Re-planning: the set of an earlier planning CT, on a later one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Code, EarlierCT, Finding, Result
from pipelines.imaging.device import best_device
from pipelines.imaging.geometry import Floats, transform
from pipelines.propagate.warp_structures import Fit, best_of, propagate, unreadable
from pipelines.quality import hold
from pipelines.registration import rigid
from pipelines.registration.ct import by_tissue, working_copy
from pipelines.registration.deformable import Stage, surround
from pipelines.registration.same_person import likeness
from pipelines.registration.soundness import CT_TO_CT

HEAD_MM = 110  # around the middle; the shoulders and the couch lie otherwise each time
STAGES = (
    Stage(6, 48, 30, 4000, 10),
    Stage(4, 28, 30, 8000, 10),
    Stage(2.4, 16, 40, 14_000, 10),
    Stage(2, 11, 50, 22_000, 10),
)
PROPAGATED = hold(
    Code.CARRIED,
    "A clinician's contours were carried over from an earlier CT. Check each of them on this CT.",
)
OTHER_PART = Finding(
    "The patient's earlier contours are on a CT of another body part, and were not carried over.",
    code=Code.INPUT_NOTE,
)


def replan(
    ct: sitk.Image, earlier: EarlierCT, middle: Floats, shows_head: Callable[[sitk.Image], bool]
) -> Result:
    """`middle` lies between the later CT's parotids."""
    if not earlier.structures:
        return unreadable(earlier)
    fit = fit_of(ct, earlier, middle)
    if not CT_TO_CT.is_same_person(fit.likeness):
        if not shows_head(earlier.scan.image):
            return Result(findings=[OTHER_PART])
        return Result(findings=[CT_TO_CT.finding_on_person(fit.likeness)])
    result = propagate(earlier, ct, fit, STAGES, CT_TO_CT)
    if not result.structures:
        return result
    return replace(result, findings=[PROPAGATED, *result.findings])


def fit_of(ct: sitk.Image, earlier: EarlierCT, middle: Floats) -> Fit:
    """From the clinic's registration, if there is one and it holds good."""
    device = best_device()
    fixed, moving = (by_tissue(working_copy(each, device)) for each in (ct, earlier.scan.image))
    box = surround(fixed, middle[None], HEAD_MM)
    head = fixed.crop(box) if box else fixed

    def fit_from(start: Floats | None) -> Fit:
        matrix = rigid.align(head, moving, np.random.default_rng(0), start)
        alike = likeness(fixed, moving, matrix, transform(matrix, middle))
        return Fit(fixed, moving, matrix, alike)

    starts = [np.array(earlier.start), None] if earlier.start else [None]
    return best_of(map(fit_from, starts), CT_TO_CT)
