"""Sum up a structure set for the index: each ROI's name, type, digest and references."""

from __future__ import annotations

import numpy as np

from agent.archive.tables import StoredSet
from agent.archive.tables.record_types import RoiSummary
from agent.common.hashing import digest
from agent.common.structure_names import Aliases
from agent.dicom.files import Header
from agent.dicom.structures.propagated_rois import roles_in
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import StructureSet
from agent.inputs.search_box import summary_of_boxes

IMAGES_KEPT, PLANES_KEPT = 3, 4  # of each ROI: enough to tell its scan


def read_set_into(stored: StoredSet, header: Header, aliases: Aliases) -> None:
    structure_set = StructureSet(header, aliases)
    stored.rois = summaries_of_rois(structure_set)
    stored.is_signed = structure_set.is_ours
    stored.boxes = summary_of_boxes(structure_set)
    stored.aliases_digest = digest_of_aliases(aliases)


def summaries_of_rois(structure_set: StructureSet) -> list[RoiSummary]:
    roles = roles_in(structure_set)
    return [
        summary_of_roi(number, roi, roles[roi], structure_set)
        for number, roi in enumerate(structure_set.rois)
        if not roi.is_empty
    ]


def digest_of_aliases(aliases: Aliases) -> str:
    return digest(dict(aliases))


def summary_of_roi(number: int, roi: Roi, role: str | None, whole: StructureSet) -> RoiSummary:
    # One that names no image goes with the others in its frame of reference.
    named = whole.only(lambda each: each is roi) if roi.images else whole.within(roi.frame_uid)
    images = sorted({(uid, frame) for _, uid, frame in named.images if uid}, key=str)
    series_uids = sorted(named.series_uids)
    return RoiSummary(
        number=number,
        name=roi.name,
        standard=roi.standard,
        role=role,
        frame_uid=roi.frame_uid,
        digest=roi.digest,
        marked_author=roi.author,
        is_signed=roi.signed,
        names_a_ct=named.names_a_ct,
        images=images[:IMAGES_KEPT],
        series_uids=series_uids,
        planes=sample_of_planes(roi) if len(series_uids) != 1 else [],
    )


def sample_of_planes(roi: Roi) -> list[list[list[float]]]:
    """Its first two planes and its last two, since neighbours show the slices' spacing."""
    planes = list(roi.planes)
    if len(planes) > PLANES_KEPT:
        planes = [*planes[: PLANES_KEPT // 2], *planes[-PLANES_KEPT // 2 :]]
    return [each[np.arange(3) * len(each) // 3].round(3).tolist() for each in planes]
