"""Compare a set's ROIs with a result's structures, as masks on the result's scan."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import SimpleITK as sitk

from agent.archive.tables.record_types import RoiComparison, Scores
from agent.dicom.structures.rois import Roi
from agent.reports.agreement.scoring import is_tube, score
from pipelines.imaging.geometry import (
    cropped,
    in_one_box,
    nothing_on,
    touches_edge,
    volume_cm3,
    voxels,
    widened,
)

# A planning system stores contours in its own way. That moves them by up to a pixel, but coarse
# pixels do not make it move them further in millimetres.
REDRAWN_PIXELS, REDRAWN_MM = 1, 0.6
UNEDITED_SHARE = 1 / 3  # of a structure's slices; another program would not match so many exactly
TELLING_PIXELS = 20  # a smaller slice can be the same by chance


def compare_rois(
    rois: Mapping[int, Roi],
    result: Mapping[str, Roi],
    judged: Collection[str],
    grid: sitk.Image,
    scored: Collection[int],
) -> list[RoiComparison]:
    """Of the result's structures only the `judged` count, and only the `scored` ROIs get scores."""
    masks = {
        name: nothing_on(grid) if result[name].is_empty else result[name].crop_on(grid)
        for name in judged
    }
    pairs = []
    for number, roi in rois.items():
        if not may_be_among(roi, result, judged):
            continue
        as_drawn = roi.rasterise(grid, as_drawn=True).mask
        crop = cropped(as_drawn)
        for name, node_mask in masks.items():
            is_named_alike, unchanged = roi.stands_for(name), is_unchanged(node_mask, crop)
            if not (is_named_alike or unchanged):
                continue
            scores = None
            if is_named_alike and number in scored and volume_cm3(node_mask):
                mask = as_drawn if unchanged else roi.rasterise(grid).mask
                if volume_cm3(mask) and (unchanged or is_tube(name) or is_whole(roi, mask)):
                    scores = scores_of(name, mask, widened(node_mask, grid))
            pair = RoiComparison(
                roi=number,
                structure=name,
                is_named_alike=is_named_alike,
                is_unchanged=unchanged,
                shares_slices=shares_slices(node_mask, crop),
                scores=scores,
            )
            pairs.append(pair)
    return pairs


def may_be_among(roi: Roi, result: Mapping[str, Roi], judged: Collection[str]) -> bool:
    """A set can hold a hundred structures, so only likely ones are filled in."""
    if any(map(roi.stands_for, judged)):
        return True
    if any(map(roi.stands_for, result)):
        return False
    counts = (len(result[name].outlines) for name in judged)
    return bool(roi.slabs) or any(abs(len(roi.outlines) - count) <= count / 2 for count in counts)


def is_unchanged(node_mask: sitk.Image, other_mask: sitk.Image) -> bool:
    """Of two masks on one grid, whole or cropped."""
    if not 0.9 * volume_cm3(node_mask) < volume_cm3(other_mask) < 1.1 * volume_cm3(node_mask):
        return False
    one, other = in_one_box(cropped(node_mask), cropped(other_mask))
    reach = [REDRAWN_PIXELS, REDRAWN_PIXELS, 0]
    strays = (one > sitk.BinaryDilate(other, reach)) | (other > sitk.BinaryDilate(one, reach))
    return not volume_cm3(strays) and mean_shift_mm(one, other) <= REDRAWN_MM


def mean_shift_mm(one: sitk.Image, other: sitk.Image) -> float:
    """The area in which two masks differ, over the length of the first one's outlines."""
    across, down = one.GetSpacing()[:2]
    inside = np.pad(voxels(one), 1)
    length = np.diff(inside, axis=2).sum() * down + np.diff(inside, axis=1).sum() * across
    return float((voxels(one) != voxels(other)).sum() * across * down / length)


def shares_slices(node_mask: sitk.Image, other_mask: sitk.Image) -> bool:
    if not (volume_cm3(node_mask) and volume_cm3(other_mask)):
        return False
    one, other = (voxels(each) for each in in_one_box(node_mask, other_mask))
    areas = one.sum((1, 2))
    same = (one == other).all((1, 2)) & (areas >= TELLING_PIXELS)
    return bool(same[areas > 0].mean() >= UNEDITED_SHARE)


def is_whole(roi: Roi, mask: sitk.Image) -> bool:
    """TG-263 marks a partly drawn organ with ~. It is all there is if the scan ends there."""
    return "~" not in roi.name or touches_edge(mask)


def scores_of(name: str, clinician_mask: sitk.Image, node_mask: sitk.Image) -> Scores:
    agreement = score(name, clinician_mask, node_mask)
    return Scores(**{field: getattr(agreement, field) for field in Scores.model_fields})
