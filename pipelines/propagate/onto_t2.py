"""The glands of a planning CT, on a T2."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from pipelines.contract import EarlierCT, Outcome, Result, Scan
from pipelines.imaging.device import best_device
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import Floats
from pipelines.imaging.normalise import scaled
from pipelines.propagate.warp_structures import (
    Fit,
    best_of,
    propagate,
    reach_of,
    unreadable,
)
from pipelines.registration import ct_to_mr
from pipelines.registration.ct import by_tissue, working_copy
from pipelines.registration.deformable import Stage, surround
from pipelines.registration.same_person import likeness, middle_of
from pipelines.registration.soundness import CT_TO_T2

HEAD_MM = 150
# Stiff, or it would follow what only one of the two scans shows.
STAGES = (Stage(4, 28, 40, 8000, 30), Stage(2.4, 20, 50, 16_000, 100))


def propose(scans: Sequence[Scan], planning: EarlierCT) -> Result:
    """Of several images, such as Dixon parts, on the one with most signal."""
    if not planning.structures:
        return unreadable(planning)
    scan = max(scans, key=lambda each: float(Volume.of(each.image).values.mean()))
    fit = fit_of(scan, planning)
    if not CT_TO_T2.is_same_person(fit.likeness):
        finding = CT_TO_T2.finding_on_person(fit.likeness)
        if fit.likeness is None:  # it shows too little of the neck to be judged
            finding = replace(finding, outcome=Outcome.SKIPPED)
        return Result(findings=[finding])
    result = propagate(planning, scan.image, fit, STAGES, CT_TO_T2)
    # Two modalities' volumes differ for no reason of the patient's.
    glands = [replace(each, baseline_cm3=None) for each in result.structures]
    return replace(result, structures=glands, drawn_on=scan)


def fit_of(scan: Scan, planning: EarlierCT) -> Fit:
    device = best_device()
    mr = scaled(Volume.of(scan.image, device))
    ct = working_copy(planning.scan.image, device)
    middle = middle_of(by_tissue(ct), reach_of(planning))
    if box := surround(ct, middle[None], HEAD_MM):
        ct = ct.crop(box)

    def fit_from(start: Floats) -> Fit:
        alike, matrix = ct_to_mr.align(mr, ct, start)
        return Fit(mr, alike, matrix, likeness(mr, alike, matrix, middle))

    given = [np.array(planning.start)] if planning.start else []
    return best_of(map(fit_from, chain(given, ct_to_mr.searches(mr, ct))), CT_TO_T2)
