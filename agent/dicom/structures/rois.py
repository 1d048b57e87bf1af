"""Read the structures of an RTSTRUCT or a SEG."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import UID

from agent import NAME
from agent.common.limits import FARTHEST_MM, MOST_CONTOUR_POINTS, MOST_STRUCTURES
from agent.common.structure_names import (
    Aliases,
    glands_like,
    is_helper,
    is_one_piece,
    split_side,
    standard_name,
    stands_for,
)
from agent.common.structure_roles import Author
from agent.dicom.files import Header, items, text
from agent.dicom.frames import Frame, frames_of
from agent.dicom.images.uneven_spacing import Lattice, as_if_even, in_slabs
from agent.dicom.polygons import REPEAT_MM
from agent.dicom.structures import rasterise
from agent.dicom.structures.rasterise import Gaps, Raster, Slab
from agent.dicom.structures.seg_pixels import frames_in, least_inside
from agent.dicom.values import parts
from pipelines.contract import InputError
from pipelines.imaging.geometry import Floats, cropped, overlap, to_index

Link = tuple[str, str, int | None]  # an image's SOP class, instance and frame
CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
FLAT_MM = 0.5
LINKS_READ = 8  # of an ROI's contours: each takes a while to parse
SEG_ORGANS = {"45289007": "Parotid", "54019009": "Glnd_Submand", "385296007": "Glnd_Submand"}
SEG_SIDES = {"7771000": "L", "24028007": "R"}


@dataclass(frozen=True, eq=False)
class Roi:
    """Outlines in millimetres, or a SEG's planes. `standard` is its TG-263 name, if it has one.

    One that is `signed` says that this program drew it. One that is `exact` is as it wrote it.
    """

    name: str
    standard: str | None
    frame_uid: str
    outlines: Sequence[Floats] = ()
    slabs: Sequence[Slab] = ()
    notes: Sequence[str] = ()
    automatic: bool = False
    signed: bool = False
    exact: bool = False
    images: frozenset[Link] = frozenset()
    has_own_type: bool = False
    has_open_lines: bool = False
    author: Author = Author.CLINICIAN

    @property
    def is_empty(self) -> bool:
        return not (self.outlines or self.slabs)

    @property
    def planes(self) -> Sequence[Floats]:
        """Points that span each plane that it is drawn on."""
        return self.outlines or [slab.corners for slab in self.slabs]

    @property
    def names_a_ct(self) -> bool:
        return any("CT Image" in UID(kind).name for kind, *_ in self.images)

    def stands_for(self, name: str) -> bool:
        return stands_for(self.name, self.standard, name)

    @cached_property
    def digest(self) -> str:
        """Of its contours to a tenth of a millimetre, whatever their order and its name."""
        points = np.concatenate([*self.outlines, *(slab.points for slab in self.slabs)])
        tenths = np.sort(np.rint(points * 10).astype("<i4"), axis=0)
        return hashlib.sha256(ascii(self.frame_uid).encode() + tenths.tobytes()).hexdigest()[:32]

    def rasterise(self, grid: sitk.Image, as_drawn: bool = False) -> Raster:
        """Skipped slices are interpolated, unless it is wanted `as_drawn`."""
        gaps = Gaps.FILL_ORGAN if is_one_piece(self.standard) else Gaps.FILL_SKIPS
        gaps = Gaps.LEAVE if as_drawn or self.exact else gaps
        try:
            if moved := self.on_slices_of(grid):
                roi, even, back = moved
                raster = roi.fill(even, gaps)
                return replace(raster, mask=back(raster.mask))
            raster = self.fill(grid, gaps)
            return replace(raster, mask=in_slabs(raster.mask, grid))
        except InputError as error:
            raise InputError(f"{self.name} cannot be used: {error}") from error

    def crop_on(self, grid: sitk.Image) -> sitk.Image:
        """Its mask as a crop of the grid. Only the rows and columns that it spans are filled."""
        if box := overlap(grid, np.concatenate(self.planes)) if self.planes else None:
            part, lattice = grid[box[0], box[1], :], Lattice.of(grid)
            grid = lattice.mark(part) if lattice else part
        return cropped(self.rasterise(grid).mask)

    def fill(self, grid: sitk.Image, gaps: Gaps) -> Raster:
        if self.slabs:
            return rasterise.from_slabs(self.slabs, grid, gaps)
        return rasterise.from_outlines(self.outlines, grid, gaps)

    def on_slices_of(
        self, grid: sitk.Image
    ) -> tuple[Roi, sitk.Image, Callable[[sitk.Image], sitk.Image]] | None:
        """If it lies on a grid's uneven slices: itself on even ones, their grid, the way back."""
        if not Lattice.of(grid):
            return None
        moved, even, back = as_if_even(self.planes, grid)
        if rasterise.on_slices([to_index(even, each) for each in moved], even) is None:
            return None
        if not self.slabs:
            return replace(self, outlines=moved), even, back
        slabs = [
            Slab(replace(slab.plane, position=corners[0]), slab.pixels, None)
            for slab, corners in zip(self.slabs, moved, strict=True)
        ]
        return replace(self, slabs=slabs), even, back


def links_in(holders: Iterable[Dataset], *keywords: str) -> frozenset[Link]:
    return frozenset(
        (
            text(link, "ReferencedSOPClassUID"),
            text(link, "ReferencedSOPInstanceUID"),
            next(map(int, parts(link.get("ReferencedFrameNumber"))), None),
        )
        for holder in holders
        for link in items(holder, *keywords)
    )


def is_signed(dataset: Dataset, *keywords: str) -> bool:
    return any(NAME in text(dataset, keyword) for keyword in keywords)


def limited(dataset: Dataset, keyword: str) -> Sequence[Dataset]:
    if keyword not in dataset:
        raise InputError(f"It has no {keyword}. Export it again.")
    if (count := len(structures := items(dataset, keyword))) > MOST_STRUCTURES:
        raise InputError(f"It has {count:,} structures; the limit is {MOST_STRUCTURES:,}.")
    return structures


def regions(rtstruct: Dataset, aliases: Aliases) -> list[Roi]:
    contours: dict[int, list[Dataset]] = {}
    for item in items(rtstruct, "ROIContourSequence"):
        contours.setdefault(int(item.ReferencedROINumber), []).extend(
            items(item, "ContourSequence")
        )
    every = (contour.get_item("ContourData") for drawn in contours.values() for contour in drawn)
    values = (each.value for each in every if each is not None and isinstance(each.value, bytes))
    if (count := sum(value.count(b"\\") + 1 for value in values) // 3) > MOST_CONTOUR_POINTS:
        raise InputError(f"It has {count:,} contour points; the limit is {MOST_CONTOUR_POINTS:,}.")
    holders = items(rtstruct, "ReferencedFrameOfReferenceSequence") or [rtstruct]
    frames = {text(each, "FrameOfReferenceUID") for each in holders}
    only_frame, rois = frames.pop() if len(frames) == 1 else "", []
    for item in limited(rtstruct, "StructureSetROISequence"):
        drawn = contours.get(int(item.ROINumber), [])
        closed = [(each, points) for each in drawn if (points := outline_of(each)) is not None]
        every_kind = Counter(text(each, "ContourGeometricType") for each in drawn)
        closed_kinds = Counter(text(each, "ContourGeometricType") for each, _ in closed)
        skipped, name = len(drawn) - len(closed), text(item, "ROIName")
        notes = [f"{skipped} points or open lines enclose nothing, and were left out."]
        roi = Roi(
            name,
            standard_name(name, aliases),
            text(item, "ReferencedFrameOfReferenceUID") or only_frame,
            [points for _, points in closed],
            notes=notes if skipped else [],
            automatic=text(item, "ROIGenerationAlgorithm").upper() == "AUTOMATIC",
            signed=is_signed(item, "ROIDescription", "ROIGenerationDescription"),
            images=links_in(drawn[:: len(drawn) // LINKS_READ + 1], "ContourImageSequence"),
            has_open_lines=any("OPEN" in kind for kind in every_kind - closed_kinds),
            has_own_type=any(kind not in CLOSED for kind in closed_kinds),
        )
        rois.append(roi)
    return rois


def outline_of(contour: Dataset) -> Floats | None:
    """A contour of a vendor's own type, such as INTERPOLATED_PLANAR, is closed if it is flat.

    So is an open one that ends where it began.
    """
    kind = text(contour, "ContourGeometricType")
    if "POINT" in kind.upper() or len(points := points_of(contour)) < 3:
        return None
    if "OPEN" in kind.upper() and np.abs(points[0] - points[-1]).max() > REPEAT_MM:
        return None
    if kind in CLOSED:
        return points
    centred = points - points.mean(0)
    normal = np.linalg.svd(centred, full_matrices=False).Vh[2]
    return points if np.abs(centred @ normal).max() <= FLAT_MM else None


def points_of(contour: Dataset) -> Floats:
    """Straight from the bytes: that is far faster, and long contours come back as VR UN."""
    element = contour.get_item("ContourData")
    value = None if element is None else element.value
    if isinstance(value, bytes):
        value = value.replace(b",", b".")  # some exporters follow their locale
        value = value.strip(b"\0 ").split(b"\\") if value.strip(b"\0 ") else []
    points = np.array(parts(value), float).reshape(-1, 3)
    if not (np.abs(points) < FARTHEST_MM).all():
        raise ValueError("a contour point is out of range")
    return points


def segments(header: Header, aliases: Aliases) -> list[Roi]:
    seg = header.dataset
    groups = items(seg, "PerFrameFunctionalGroupsSequence")
    frames, pixels = list(frames_of(header)), frames_in(seg)
    planes = [frame.plane for frame in frames if frame.plane]
    if len(planes) != len(pixels) or not all(
        np.abs(each.position).max() < FARTHEST_MM
        and 1e-3 < each.pixel_mm.min() <= each.pixel_mm.max() < 1e3
        for each in planes
    ):
        raise InputError("The SEG does not say where its frames lie in the patient.")
    thickness, least = thickness_of(frames[0]), least_inside(seg, pixels)
    images = links_in(groups[:1], "DerivationImageSequence", "SourceImageSequence")

    def inside(index: int, number: int) -> NDArray[np.bool_]:
        stored = pixels[index]
        if seg.SegmentationType == "LABELMAP":
            return np.asarray(stored == number)
        if frames[index].scalar("ReferencedSegmentNumber") != number:
            return np.zeros(0, bool)
        return np.asarray(stored >= least)

    rois = []
    for item in limited(seg, "SegmentSequence"):
        if number := item.SegmentNumber:  # 0 is a label map's background
            masks = ((plane, inside(index, number)) for index, plane in enumerate(planes))
            name = text(item, "SegmentLabel")
            roi = Roi(
                name,
                standard_name(name, aliases) or coded_name(item),
                text(seg, "FrameOfReferenceUID"),
                slabs=[Slab(plane, mask, thickness) for plane, mask in masks if mask.any()],
                automatic=text(item, "SegmentAlgorithmType").upper() == "AUTOMATIC",
                signed=is_signed(item, "SegmentAlgorithmName"),
                images=images,
            )
            rois.append(roi)
    return rois


def thickness_of(frame: Frame) -> float | None:
    """A writer may give the distance between the frames that it kept as their spacing."""
    spacing, slice_mm = (
        abs(frame.scalar(keyword) or 0) for keyword in ("SpacingBetweenSlices", "SliceThickness")
    )
    thickness = slice_mm if spacing >= 1.99 * slice_mm > 0 else spacing
    return thickness if 0 < thickness < 1e3 else None


def coded_name(segment: Dataset) -> str | None:
    """A segment with a label such as 'Segment_1' may still say by its codes what it is."""
    label = text(segment, "SegmentLabel")
    if is_helper(label) or split_side(label)[1] or len(glands_like(label)) == 1:
        return None  # named after an organ but not it, as in `Parotid_L_opt`
    for organ in items(segment, "SegmentedPropertyTypeCodeSequence"):
        for side in items(organ, "SegmentedPropertyTypeModifierCodeSequence"):
            codes = text(organ, "CodeValue"), text(side, "CodeValue")
            if codes[0] in SEG_ORGANS and codes[1] in SEG_SIDES:
                return f"{SEG_ORGANS[codes[0]]}_{SEG_SIDES[codes[1]]}"
    return None
