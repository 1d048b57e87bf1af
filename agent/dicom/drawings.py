"""Read the structures of an RTSTRUCT or a SEG, and lay them on an image's grid."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import UID

from agent import NAME
from agent.dicom import rasters
from agent.dicom.files import Header, parts, pixels_of, read_header, text
from agent.dicom.frames import frames_of
from agent.dicom.rasters import Raster, Slab
from agent.dicom.stacks import Layout, Stack
from agent.limits import MOST_CONTOUR_POINTS, MOST_STRUCTURES
from agent.names import NO_ALIASES, Aliases, split_side, squash, standard_name
from pipelines.contract import InputError
from pipelines.geometry import Floats, touches_edge

CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
MODALITIES = ("RTSTRUCT", "SEG")
STAMPS = (
    ("StructureSetDate", "StructureSetTime"),
    ("ContentDate", "ContentTime"),
    ("InstanceCreationDate", "InstanceCreationTime"),
)
FARTHEST_MM = 1e5
SEG_ORGANS = {"45289007": "Parotid", "54019009": "Glnd_Submand", "385296007": "Glnd_Submand"}
SEG_SIDES = {"7771000": "L", "24028007": "R"}


@dataclass(frozen=True, eq=False)
class Roi:
    """Outlines in millimetres, or a SEG's planes. `standard` is its TG-263 name, if it has one.

    One that is `signed` says that this program drew it.
    """

    name: str
    standard: str | None
    frame_uid: str
    outlines: Sequence[Floats] = ()
    slabs: Sequence[Slab] = ()
    notes: Sequence[str] = field(default_factory=list)
    automatic: bool = False
    signed: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.outlines or self.slabs)

    def stands_for(self, name: str) -> bool:
        return squash(self.name) == squash(name) or name == self.standard

    def is_partial(self, mask: sitk.Image) -> bool:
        """Whether its name says so, or its mask runs off the scan."""
        return "~" in self.name or touches_edge(mask)

    def rasterise(self, grid: sitk.Image) -> Raster:
        try:
            if self.slabs:
                return rasters.from_slabs(self.slabs, grid)
            return rasters.from_outlines(self.outlines, grid)
        except InputError as error:
            raise InputError(f"{self.name} cannot be used: {error}") from error


class Drawing:
    """A structure set or a segmentation."""

    def __init__(self, header: Header, aliases: Aliases = NO_ALIASES) -> None:
        if header.damage:
            raise InputError(f"{header.path.name} is damaged: {header.damage}. Send it again.")
        self.header, self.dataset, self.aliases = header, header.dataset, aliases
        self.uid = text(self.dataset, "SOPInstanceUID")
        self.patient_id = text(self.dataset, "PatientID")

    @classmethod
    def open(cls, path: Path, aliases: Aliases = NO_ALIASES) -> Drawing:
        return cls(read_header(path), aliases)

    @cached_property
    def rois(self) -> list[Roi]:
        try:
            is_seg = text(self.dataset, "Modality") == "SEG"
            rois = segments(self.header) if is_seg else regions(self.dataset)
            return [replace(r, standard=self.aliases.get(squash(r.name), r.standard)) for r in rois]
        except InputError:
            raise
        except Exception as error:  # pydicom has no common error for broken bytes
            raise InputError(
                f"The structures of {self.uid} are cut off or corrupt ({type(error).__name__}). "
                "Export them again."
            ) from error

    @property
    def frame_uids(self) -> set[str]:
        return {roi.frame_uid for roi in self.rois}

    @property
    def series_uids(self) -> set[str]:
        """The series that it says it was drawn on."""
        listed = [*self.dataset.get("ReferencedSeriesSequence", [])]
        for frame in self.dataset.get("ReferencedFrameOfReferenceSequence", []):
            for study in frame.get("RTReferencedStudySequence", []):
                listed += study.get("RTReferencedSeriesSequence", [])
        return {text(series, "SeriesInstanceUID") for series in listed} - {""}

    @cached_property
    def images(self) -> set[tuple[str, str, int | None]]:
        """The SOP class, instance and frame of each image that its contours or frames name."""
        links = [
            link
            for roi in self.dataset.get("ROIContourSequence", [])
            for contour in (roi.get("ContourSequence") or [])[:1]
            for link in contour.get("ContourImageSequence", [])
        ]
        for groups in self.dataset.get("PerFrameFunctionalGroupsSequence", [])[:1]:
            for derivation in groups.get("DerivationImageSequence", []):
                links += derivation.get("SourceImageSequence", [])
        return {
            (
                text(link, "ReferencedSOPClassUID"),
                text(link, "ReferencedSOPInstanceUID"),
                next(map(int, parts(link.get("ReferencedFrameNumber"))), None),
            )
            for link in links
        }

    @property
    def names_a_ct(self) -> bool:
        return any("CT Image" in UID(kind).name for kind, *_ in self.images)

    def stack_in(self, layout: Layout) -> Stack:
        """Of a series' volumes, the one whose images it names; else the first."""
        if layout.problem:
            raise InputError(f"The scan that it was drawn on is unusable. {layout.problem}")
        named = {(instance, number) for _, instance, number in self.images}
        return max(
            layout.stacks,
            key=lambda stack: sum(
                (text(frame.header.dataset, "SOPInstanceUID"), frame.number) in named
                for frame in stack.frames
            ),
        )

    @property
    def is_approved(self) -> bool:
        return text(self.dataset, "ApprovalStatus") == "APPROVED"

    @property
    def is_rejected(self) -> bool:
        return text(self.dataset, "ApprovalStatus") == "REJECTED"

    def is_clinicians(self, roi: Roi, began_as_ours: bool = False) -> bool:
        """Not in a rejected set, nor if other software drew it and nobody approved it.

        The node's own contours still say AUTOMATIC once they are edited, so they pass. Where a
        planning system has dropped their marks, only their shape shows that they `began_as_ours`.
        """
        if self.is_rejected:
            return False
        if self.is_approved or roi.signed or not roi.automatic:
            return True
        if any(each.signed for each in self.rois):
            return False
        return began_as_ours or is_signed(self.dataset, "Manufacturer", "StructureSetDescription")

    @property
    def stamp(self) -> str:
        stamps = (text(self.dataset, day) + text(self.dataset, clock) for day, clock in STAMPS)
        return next(filter(None, stamps), "")

    def drawn_at(self, received_at: float) -> str:
        """As YYYYMMDDHHMMSS, for ordering. A set that does not say counts from its arrival."""
        return self.stamp or f"{datetime.fromtimestamp(received_at):%Y%m%d%H%M%S}"

    def organs(self, wanted: Collection[str]) -> dict[str, Roi]:
        """The drawn ROIs that stand for some names: a clinician's alone, if it shows any such."""
        drawn = [roi for roi in self.rois if not roi.is_empty]
        pairs = [(roi, name) for roi, name in product(drawn, wanted) if roi.stands_for(name)]
        found: dict[str, Roi] = {}
        for roi, name in [pair for pair in pairs if self.is_clinicians(pair[0])] or pairs:
            if found.setdefault(name, roi) is not roi:
                raise InputError(
                    f"Both '{found[name].name}' and '{roi.name}' stand for {name}. Rename or "
                    "delete one, and send the structures again."
                )
        return found

    def clinicians_organs(self, wanted: Collection[str]) -> dict[str, Roi]:
        return {name: roi for name, roi in self.organs(wanted).items() if self.is_clinicians(roi)}

    def is_on(self, image: Dataset) -> bool:
        """Whether it was drawn on an image's series, or names none and shares its frame."""
        return (
            text(image, "PatientID") == self.patient_id
            and text(image, "FrameOfReferenceUID") in self.frame_uids
            and (not self.series_uids or text(image, "SeriesInstanceUID") in self.series_uids)
        )


def is_signed(dataset: Dataset, *keywords: str) -> bool:
    return any(NAME in text(dataset, keyword) for keyword in keywords)


def limited(structures: Sequence[Dataset]) -> Sequence[Dataset]:
    if (count := len(structures)) > MOST_STRUCTURES:
        raise InputError(f"It has {count:,} structures; the limit is {MOST_STRUCTURES:,}.")
    return structures


def regions(rtstruct: Dataset) -> list[Roi]:
    contours: dict[int, list[Dataset]] = {}
    for item in rtstruct.get("ROIContourSequence", []):
        contours.setdefault(int(item.ReferencedROINumber), []).extend(
            item.get("ContourSequence") or []
        )
    every = (contour.get_item("ContourData") for drawn in contours.values() for contour in drawn)
    values = (each.value for each in every if each is not None and isinstance(each.value, bytes))
    if (count := sum(value.count(b"\\") + 1 for value in values) // 3) > MOST_CONTOUR_POINTS:
        raise InputError(f"It has {count:,} contour points; the limit is {MOST_CONTOUR_POINTS:,}.")
    rois = []
    for item in limited(rtstruct.StructureSetROISequence):
        drawn = contours.get(int(item.ROINumber), [])
        closed = [c for c in drawn if text(c, "ContourGeometricType") in CLOSED]
        outlines = [points for points in map(points_of, closed) if len(points) >= 3]
        skipped = len(drawn) - len(outlines)
        notes = [f"{skipped} points or open lines enclose nothing, and were left out."]
        name, frame = text(item, "ROIName"), text(item, "ReferencedFrameOfReferenceUID")
        roi = Roi(
            name,
            standard_name(name),
            frame,
            outlines,
            notes=notes if skipped else [],
            automatic=text(item, "ROIGenerationAlgorithm").upper() == "AUTOMATIC",
            signed=is_signed(item, "ROIDescription", "ROIGenerationDescription"),
        )
        rois.append(roi)
    return rois


def points_of(contour: Dataset) -> Floats:
    """Straight from the bytes: that is far faster, and long contours come back as VR UN."""
    element = contour.get_item("ContourData")
    value = None if element is None else element.value
    if isinstance(value, bytes):
        value = value.strip(b"\0 ").split(b"\\") if value.strip(b"\0 ") else []
    points = np.array(parts(value), float).reshape(-1, 3)
    if not (np.abs(points) < FARTHEST_MM).all():
        raise ValueError("a contour point is out of range")
    return points


def segments(header: Header) -> list[Roi]:
    seg, frames = header.dataset, list(frames_of(header))
    pixels = pixels_of(seg)
    planes = [frame.plane for frame in frames if frame.plane]
    if len(planes) != len(pixels):
        raise InputError("The SEG does not say where its frames lie in the patient.")
    steps = np.diff(np.unique(np.round([p.position @ p.axes[2] for p in planes], 2)))
    thickness = frames[0].scalar("SpacingBetweenSlices") or (steps.min() if len(steps) else None)

    def inside(index: int, number: int) -> NDArray[np.bool_]:
        stored = pixels[index]
        if seg.SegmentationType == "LABELMAP":
            return np.asarray(stored == number)
        if frames[index].scalar("ReferencedSegmentNumber") != number:
            return np.zeros(0, bool)
        return np.asarray(stored >= seg.get("MaximumFractionalValue", 1) / 2)

    rois = []
    for item in limited(seg.SegmentSequence):
        if number := item.SegmentNumber:  # 0 is a label map's background
            masks = ((plane, inside(index, number)) for index, plane in enumerate(planes))
            slabs = [Slab(p, mask, thickness and abs(thickness)) for p, mask in masks if mask.any()]
            name = text(item, "SegmentLabel")
            roi = Roi(
                name,
                standard_name(name) or coded_name(item),
                text(seg, "FrameOfReferenceUID"),
                slabs=slabs,
                automatic=text(item, "SegmentAlgorithmType").upper() == "AUTOMATIC",
                signed=is_signed(item, "SegmentAlgorithmName"),
            )
            rois.append(roi)
    return rois


def coded_name(segment: Dataset) -> str | None:
    """A segment with a label such as 'Segment_1' may still say by its codes what it is."""
    label = text(segment, "SegmentLabel")
    if any(standard_name(label[:end]) for end in range(len(label))) or split_side(label)[1]:
        return None  # named after an organ but not it, as in `Parotid_L_opt`
    for organ in segment.get("SegmentedPropertyTypeCodeSequence", []):
        for side in organ.get("SegmentedPropertyTypeModifierCodeSequence", []):
            codes = text(organ, "CodeValue"), text(side, "CodeValue")
            if codes[0] in SEG_ORGANS and codes[1] in SEG_SIDES:
                return f"{SEG_ORGANS[codes[0]]}_{SEG_SIDES[codes[1]]}"
    return None
