"""A planning system exports a set again, often under a new UID, when it is approved or rejected."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import StructureSet

SAME_MM = 0.1


def overrules(rejected: StructureSet, other: StructureSet, came_later: bool = True) -> bool:
    """Whether a REJECTED set is the last word on another export of the same contours.

    A draft may have grown before it was rejected. An approved set falls only to its exact copy.
    """
    if not rejected.is_rejected or rejected.patient_id != other.patient_id:
        return False
    is_copy = rejected.uid == other.uid or (
        holds_all(rejected, other.rois)
        and (not other.is_approved or holds_all(other, rejected.rois))
    )
    return is_copy and is_later(rejected, other, came_later or not other.is_approved)


def is_later(one: StructureSet, other: StructureSet, if_undated: bool = True) -> bool:
    ours, theirs = one.reviewed_at, other.reviewed_at
    if not (ours and theirs):
        ours, theirs = one.stamp, other.stamp
    return ours > theirs if ours and theirs and ours != theirs else if_undated


def holds_all(drawing: StructureSet, rois: Iterable[Roi]) -> bool:
    """Under any names. A SEG has no approval, and is a copy of nothing."""
    drawn = [roi for roi in rois if not roi.is_empty]
    return bool(drawn) and all(any(is_same(roi, own) for own in drawing.rois) for roi in drawn)


def is_same(one: Roi, other: Roi) -> bool:
    if one.frame_uid != other.frame_uid or not 0 < len(one.outlines) == len(other.outlines):
        return False
    ours, theirs = (np.sort(np.concatenate(roi.outlines), axis=0) for roi in (one, other))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, SAME_MM)
