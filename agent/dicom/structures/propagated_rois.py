"""Which structures of a planning CT's set are carried onto another scan, and as what."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset

from agent.common.limits import LONGEST_LABEL
from agent.common.structure_names import Colour, is_one_piece, split_side
from agent.common.structure_roles import Author, role_of
from agent.dicom.files import items, text
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import StructureSet, reading
from agent.dicom.values import parts
from pipelines.contract import Role
from pipelines.imaging.geometry import cropped, voxels
from pipelines.imaging.slice_numbers import SliceNumbers

LEAST_BESIDE_A_GAP = 0.05  # of the volume, on either side. Less is a stray contour
# A whole one tapers at both ends. Other organs may end flat, by convention.
ROUNDED, WIDEST_END = ("Eye", "Glnd_Submand", "Glnd_Thyroid", "Cerebellum"), 0.85


class Look(NamedTuple):
    """An ROI's RTROIInterpretedType and colour, as the planning system had them."""

    role: str = ""
    colour: Colour | None = None


def looks_in(structure_set: StructureSet) -> Iterator[Look]:
    """One for each of a whole set's ROIs."""
    if structure_set.is_seg:
        yield from (Look() for _ in structure_set.rois)
        return
    observed, drawn = (
        {text(each, "ReferencedROINumber"): each for each in items(structure_set.dataset, keyword)}
        for keyword in ("RTROIObservationsSequence", "ROIContourSequence")
    )
    for roi in items(structure_set.dataset, "StructureSetROISequence"):
        number = text(roi, "ROINumber")
        role = text(observed.get(number, Dataset()), "RTROIInterpretedType").upper()
        yield Look(role, colour_in(drawn.get(number, Dataset())))


def colour_in(contours: Dataset) -> Colour | None:
    with suppress(ValueError, TypeError):
        red, green, blue = bytes(map(int, parts(contours.get("ROIDisplayColor"))))
        return red, green, blue
    return None


def roles_in(structure_set: StructureSet) -> dict[Roi, Role | None]:
    """What each of a whole set's ROIs would be propagated as."""
    with reading(structure_set.uid):
        looks = list(looks_in(structure_set))
    return {
        roi: role_of(roi.name, roi.standard, look.role)
        for roi, look in zip(structure_set.rois, looks, strict=True)
    }


class PlanningContours:
    """What a set has in one frame of reference. Its `rois` are those that are propagated."""

    def __init__(self, whole: StructureSet, frame_uid: str) -> None:
        roles = roles_in(whole)
        self.looks = dict(zip(whole.rois, looks_in(whole), strict=True))
        self.frame_uid = frame_uid
        self.drawn = [roi for roi in whole.within(frame_uid).rois if not roi.is_empty]
        self.roles = {roi: role for roi in self.drawn if (role := roles[roi])}
        self.rois = [roi for roi in self.roles if roi.author is not Author.SOFTWARE]
        self.structure_set = whole.only(self.rois.__contains__)

    @property
    def notes(self) -> list[str]:
        helpers = [roi for roi in self.drawn if roi not in self.roles]
        return notes_on_left_out(
            helpers=[roi.name for roi in helpers if roi.standard != "External"],
            automatic=[roi.name for roi in self.roles if roi not in self.rois],
        )


def notes_on_left_out(helpers: Sequence[str], automatic: Sequence[str]) -> list[str]:
    notes = []
    if helpers:
        notes.append(f"Left out, since they must be made again on this scan: {', '.join(helpers)}.")
    if automatic:
        notes.append(f"Left out, since they are AUTOMATIC and unapproved: {', '.join(automatic)}.")
    return notes


def sign_of_a_part(roi: Roi, mask: sitk.Image, slices: SliceNumbers) -> str | None:
    """What shows, in a known organ's own shape, that it was not drawn whole."""
    if not (roi.standard and is_one_piece(roi.standard)):
        return None
    areas = voxels(cropped(mask)).sum((1, 2))
    below_gaps = (np.cumsum(areas) / areas.sum())[areas == 0]
    is_split = (np.minimum(below_gaps, 1 - below_gaps) > LEAST_BESIDE_A_GAP).any()
    if is_split and roi.standard != "Lips":  # a bite block parts them
        return f"it has a gap {slices.widest_gap_in(mask)}"
    is_rounded = split_side(roi.standard)[0] in ROUNDED
    if is_rounded and max(areas[0], areas[-1]) > WIDEST_END * areas.max():
        return "it ends where it is widest"
    return None


def fitting(name: str, taken: Sequence[str]) -> str:
    """The name as the contract takes it: unique, and with room for TG-263's mark of a cut."""
    name = re.sub(r"[\\\x00-\x1f\x7f-\x9f]", "_", name.replace("~", "")).strip() or "Unnamed"
    used = {each.casefold() for each in taken}
    numbered = (f"{name[: LONGEST_LABEL - 6]}_{n}" for n in range(2, len(used) + 2))
    return next(n for n in (name[: LONGEST_LABEL - 1], *numbered) if n.casefold() not in used)
