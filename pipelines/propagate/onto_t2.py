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
    another_person,
    best_of,
    carry,
    reach_of,
    unreadable,
)
from pipelines.registration import ct_to_mr
from pipelines.registration.ct import by_tissue, working_copy
from pipelines.registration.deformable import Stage, surround
from pipelines.registration.same_person import likeness, middle_of

HEAD_MM = 150
# Low, since a CT can only ever look roughly like a T2; see the benchmark `replan_people`.
LEAST_LIKENESS, LEAST_MATCH = 0.52, 0.5
# Stiff, or it would follow what only one of the two scans shows.
STAGES = (Stage(4, 28, 40, 8000, 30), Stage(2.4, 20, 50, 16_000, 100))


def propose(scans: Sequence[Scan], planning: EarlierCT) -> Result:
    """Of several images, such as Dixon parts, on the one with most signal."""
    if not planning.structures:
        return unreadable(planning)
    scan = max(scans, key=lambda each: float(Volume.of(each.image).values.mean()))
    fit = fit_of(scan, planning)
    if not fit.reaches(LEAST_LIKENESS):
        stranger = another_person(fit, LEAST_LIKENESS)
        is_elsewhere = fit.likeness is None  # it shows too little of the neck to be judged
        outcome = Outcome.SKIPPED if is_elsewhere else stranger.outcome
        return Result(findings=[replace(stranger, outcome=outcome)])
    result = carry(planning, scan.image, fit, STAGES, LEAST_MATCH)
    # Two modalities' volumes differ for no reason of the patient's.
    glands = [replace(each, baseline_cm3=None) for each in result.structures]
    return replace(result, structures=glands, drawn_on=scan)


def fit_of(scan: Scan, planning: EarlierCT) -> Fit:
    device = best_device()
    mr, ct = scaled(Volume.of(scan.image, device)), working_copy(planning.scan.image, device)
    middle = middle_of(by_tissue(ct), reach_of(planning))
    ct = ct.crop(box) if (box := surround(ct, middle[None], HEAD_MM)) else ct

    def fit_from(start: Floats) -> Fit:
        alike, matrix = ct_to_mr.align(mr, ct, start)
        return Fit(mr, alike, matrix, likeness(mr, alike, matrix, middle))

    given = [np.array(planning.start)] if planning.start else []
    return best_of(map(fit_from, chain(given, ct_to_mr.searches(mr, ct))), LEAST_LIKENESS)
