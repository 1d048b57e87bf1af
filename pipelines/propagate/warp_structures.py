"""Propagate a planning CT's structures along a registration, onto a CT or a T2 alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Code, EarlierCT, Finding, Result, Structure
from pipelines.imaging.device import side_by_side
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import (
    Floats,
    corners,
    cropped,
    index_to_patient,
    to_index,
    touches_edge,
    transform,
    volume_cm3,
    voxels,
)
from pipelines.quality import hold
from pipelines.registration.deformable import Stage, Warp, register
from pipelines.registration.folds import folded_points, folds_in
from pipelines.registration.masks import warped_mask
from pipelines.registration.record import record_of
from pipelines.registration.soundness import Criteria, folded

PLAUSIBLE_CHANGE, LEAST_JUDGED_CM3 = (0.5, 1.5), 1.0
MOST_BEYOND = 0.05
AMPLE_LITRES, MOST_SAMPLES_TIMES = 4, 3


@dataclass(frozen=True, eq=False)
class Fit:
    """Two scans made comparable, the matrix from the first's points, and their `likeness`."""

    fixed: Volume
    moving: Volume
    matrix: Floats
    likeness: float | None


def best_of(fits: Iterable[Fit], criteria: Criteria) -> Fit:
    """The first that shows one person, since each takes a while; else the nearest to it."""
    tried = []
    for fit in fits:
        if criteria.is_same_person(fit.likeness):
            return fit
        tried.append(fit)
    return max(tried, key=lambda each: each.likeness or 0)


def unreadable(earlier: EarlierCT) -> Result:
    message = " ".join(["None of the planning CT's contours can be used.", *earlier.notes])
    return Result(findings=[hold(Code.UNUSABLE_INPUT, message)])


def reach_of(earlier: EarlierCT) -> Floats:
    return np.concatenate([corners(cropped(each.mask)) for each in earlier.structures])


def propagate(
    earlier: EarlierCT, grid: sitk.Image, fit: Fit, stages: Sequence[Stage], criteria: Criteria
) -> Result:
    reach = reach_of(earlier)
    litres = np.ptp(reach, axis=0).prod() / 1e6
    more = np.clip(litres / AMPLE_LITRES, 1, MOST_SAMPLES_TIMES)
    stages = [replace(stage, samples=round(stage.samples * more)) for stage in stages]
    warp = register(fit.fixed, fit.moving, reach, fit.matrix, stages)
    if warp is None:
        return Result(findings=[beyond(earlier.structures)])
    moved = side_by_side(lambda each: follow(each, warp, grid), earlier.structures)
    structures = [each for each in moved if volume_cm3(each.mask)]
    lost = [each for each in moved if not volume_cm3(each.mask)]
    # Folds are sought in what is stored, so that the findings tell of those that the console marks.
    registration = record_of(warp, earlier.scan)
    folds = folds_in(registration.shifts)
    recorded = replace(warp, folding=float(voxels(folds).mean()))
    findings = [criteria.finding_on_warp(recorded), criteria.finding_on_person(fit.likeness)]
    findings += folded(folded_points(registration.shifts, folds), earlier.structures)
    if lost:
        findings.append(beyond(lost))
    findings += [Finding(note, code=Code.INPUT_NOTE) for note in earlier.notes]
    return Result(structures, findings, registration=registration)


def follow(drawn: Structure, warp: Warp, grid: sitk.Image) -> Structure:
    """One structure on the later scan. No change of volume is given if either scan cuts it."""
    mask = warped_mask(drawn.mask, warp.points, grid)
    before = volume_cm3(drawn.mask)
    meets_end = touches_edge(mask, grid)
    # A node may lie beyond the scan while the rest of its target stays clear of the end.
    is_split = not (meets_end or drawn.open_ended) and share_beyond(drawn, warp, grid) > MOST_BEYOND
    is_whole = not (drawn.open_ended or drawn.cut or meets_end or is_split)
    low, high = (round(before * share, 1) for share in PLAUSIBLE_CHANGE)
    return replace(
        drawn,
        mask=mask,
        cut=drawn.cut or is_split,
        baseline_cm3=before if is_whole else None,
        plausible_cm3=(low, high) if is_whole and before >= LEAST_JUDGED_CM3 else None,
    )


def share_beyond(drawn: Structure, warp: Warp, grid: sitk.Image) -> float:
    to_fixed = np.linalg.inv(warp.rigid) @ index_to_patient(drawn.mask)
    places = to_index(grid, transform(to_fixed, np.argwhere(voxels(drawn.mask))[::7, ::-1]))
    return float(((places < -1) | (places > grid.GetSize())).any(1).mean())


def beyond(structures: Iterable[Structure]) -> Finding:
    names = ", ".join(each.name for each in structures)
    return hold(Code.CARRIED, f"Not carried, since the scan does not reach them: {names}.")
