"""An RTSTRUCT or a SEG: whose its structures are, and which scan they were drawn on."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path

import SimpleITK as sitk
from pydicom import Dataset

from agent import NAME
from agent.common.structure_names import NO_ALIASES, Aliases, has_makers_mark
from agent.common.structure_roles import Author
from agent.dicom.files import Header, items, read_header, shows_broken_bytes, text
from agent.dicom.images.stacks import Layout, Stack, lay_out
from agent.dicom.images.uneven_spacing import as_if_even
from agent.dicom.review_dates import APPROVED, REJECTED, review_dates_in
from agent.dicom.structures.rasterise import on_slices
from agent.dicom.structures.rois import Link, Roi, is_signed, links_in, regions, segments
from pipelines.contract import InputError
from pipelines.imaging.geometry import Floats, to_index

MODALITIES = ("RTSTRUCT", "SEG")
Authors = Mapping[int, Author]


class StructureSet:
    """An RTSTRUCT or a SEG.

    `authors` are what the patient's record knows of its ROIs, by their numbers from 0. Without
    them, each ROI's author is the one whom the file names.
    """

    def __init__(
        self, header: Header, aliases: Aliases = NO_ALIASES, authors: Authors | None = None
    ) -> None:
        if header.damage:
            raise InputError(f"{header.path.name} is damaged: {header.damage}. Send it again.")
        self.header, self.dataset, self.aliases = header, header.dataset, aliases
        self.authors = authors or {}
        with reading(header.path.name):
            self.uid = text(self.dataset, "SOPInstanceUID")
            self.patient_id = text(self.dataset, "PatientID")
            self.is_seg = text(self.dataset, "Modality") == "SEG"
            self.dates = review_dates_in(self.dataset)
            self.is_signed = is_signed(self.dataset, "Manufacturer", "StructureSetDescription")
            self.is_ours = text(self.dataset, "Manufacturer") == NAME and not self.is_approved

    @classmethod
    def open(
        cls, path: Path, aliases: Aliases = NO_ALIASES, authors: Authors | None = None
    ) -> StructureSet:
        with reading(path.name):
            return cls(read_header(path), aliases, authors)

    @cached_property
    def rois(self) -> list[Roi]:
        """`Parotid_L_AI` is the parotid only where there is no `Parotid_L`."""
        with reading(self.uid):
            if self.is_seg:
                rois = segments(self.header, self.aliases)
            else:
                rois = regions(self.dataset, self.aliases)
        marked = [roi for roi in rois if has_makers_mark(roi.name)]
        plain = {(r.frame_uid, r.standard) for r in rois if not (r.is_empty or r in marked)}
        spare = [roi for roi in marked if (roi.frame_uid, roi.standard) in plain]
        has_signed_rois = any(roi.signed for roi in rois)
        return [
            replace(
                roi,
                standard=None if roi in spare else roi.standard,
                exact=self.is_ours,
                author=self.authors.get(number) or self.marked_author(roi, has_signed_rois),
            )
            for number, roi in enumerate(rois)
        ]

    def marked_author(self, roi: Roi, has_signed_rois: bool) -> Author:
        """The node's contours still say AUTOMATIC once edited. Only the record can tell that."""
        if self.is_ours and roi.signed:
            return Author.NODE
        if self.is_approved or not roi.automatic:
            return Author.CLINICIAN
        if roi.signed or (self.is_signed and not has_signed_rois):
            return Author.NODE
        return Author.SOFTWARE

    @property
    def roi_digests(self) -> frozenset[str]:
        return frozenset(roi.digest for roi in self.rois if not roi.is_empty)

    def only(self, keep: Callable[[Roi], bool]) -> StructureSet:
        """The same set with some of its structures, which may lie on another scan than the rest."""
        part = copy.copy(self)
        part.rois = [roi for roi in self.rois if keep(roi)]
        return part

    def drawn_in(self, frame_uid: str) -> dict[int, Roi]:
        """The ROIs that have contours in a frame of reference, by their numbers from 0."""
        in_frame = ((n, roi) for n, roi in enumerate(self.rois) if roi.frame_uid == frame_uid)
        return {number: roi for number, roi in in_frame if not roi.is_empty}

    def within(self, frame_uid: str) -> StructureSet:
        return self.only(lambda roi: roi.frame_uid == frame_uid)

    @property
    def frame_uids(self) -> set[str]:
        return {roi.frame_uid for roi in self.rois}

    @cached_property
    def listed(self) -> list[tuple[str, str, Dataset]]:
        """The frame of reference, UID and item of each series that it lists."""
        with reading(self.uid):
            found = [("", each) for each in items(self.dataset, "ReferencedSeriesSequence")]
            for frame in items(self.dataset, "ReferencedFrameOfReferenceSequence"):
                series = items(frame, "RTReferencedStudySequence", "RTReferencedSeriesSequence")
                found += [(text(frame, "FrameOfReferenceUID"), each) for each in series]
            return [(frame, text(each, "SeriesInstanceUID"), each) for frame, each in found]

    @property
    def series_uids(self) -> set[str]:
        """The series that it says it was drawn on: of several, those that its contours name."""
        listed = [each for each in self.listed if each[1]]
        if len(listed) > 1:
            frames, named = self.frame_uids, {uid for _, uid, _ in self.images}
            listed = [each for each in listed if not each[0] or each[0] in frames]
            with reading(self.uid):
                listed = [each for each in listed if named & images_of(each[2])] or listed
        return {uid for _, uid, _ in listed}

    @property
    def images(self) -> set[Link]:
        return {link for roi in self.rois for link in roi.images}

    @property
    def names_a_ct(self) -> bool:
        return any(roi.names_a_ct for roi in self.rois)

    def scans_among(self, series: Sequence[Sequence[Header]]) -> list[int]:
        """Those that fit best: by its contours' images, by the series it names, then by slices."""
        named, uids = {uid for _, uid, _ in self.images}, self.series_uids
        near = [n for n, files in enumerate(series) if files and self.is_near(files[0].dataset)]
        held = {n: sum(text(h.dataset, "SOPInstanceUID") in named for h in series[n]) for n in near}
        if most := max(held.values(), default=0):
            return [n for n in near if held[n] == most]
        if uids:
            near = [n for n in near if text(series[n][0].dataset, "SeriesInstanceUID") in uids]
        fits = {n: len(near) == 1 or self.lies_on(series[n]) for n in near}
        return [n for n in near if fits[n]] or near

    def lies_on(self, headers: Sequence[Header]) -> bool:
        """Whether every contour lies on one of a series' slices."""
        with suppress(InputError):
            grid = self.stack_in(lay_out(headers)).grid()
            rois = self.within(text(headers[0].dataset, "FrameOfReferenceUID")).rois
            return lie_on_slices([each for roi in rois for each in roi.planes], grid)
        return False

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
        return self.dates.approval == APPROVED

    @property
    def is_rejected(self) -> bool:
        return self.dates.approval == REJECTED

    def is_clinicians(self, roi: Roi) -> bool:
        """Whether it may count as that. The node's own contours pass in a set that came back."""
        return not self.is_rejected and roi.author is not Author.SOFTWARE

    def organs(self, wanted: Collection[str]) -> dict[str, Roi]:
        """The drawn ROIs that stand for some names: a clinician's alone, if it shows any such."""
        drawn = [roi for roi in self.rois if not roi.is_empty]
        pairs = [(roi, name) for roi, name in product(drawn, wanted) if roi.stands_for(name)]
        found: dict[str, Roi] = {}
        for roi, name in [pair for pair in pairs if self.is_clinicians(pair[0])] or pairs:
            if found.setdefault(name, roi) is not roi:
                raise two_stand_for_one(found[name].name, roi.name, name)
        return found

    def clinicians_organs(self, wanted: Collection[str]) -> dict[str, Roi]:
        return {name: roi for name, roi in self.organs(wanted).items() if self.is_clinicians(roi)}

    def is_near(self, image: Dataset) -> bool:
        return (
            text(image, "PatientID") == self.patient_id
            and text(image, "FrameOfReferenceUID") in self.frame_uids
        )

    def is_on(self, image: Dataset) -> bool:
        """Whether it was drawn on an image's series, or names none and shares its frame."""
        uids = self.series_uids
        return self.is_near(image) and (not uids or text(image, "SeriesInstanceUID") in uids)


def two_stand_for_one(first: str, second: str, structure: str) -> InputError:
    return InputError(
        f"Both '{first}' and '{second}' stand for {structure}. Rename or delete one, and send the "
        "structures again."
    )


def lie_on_slices(planes: Sequence[Floats], grid: sitk.Image) -> bool:
    """Each plane is given by some points on it."""
    planes, grid, _ = as_if_even(planes, grid)
    slices = on_slices([to_index(grid, each) for each in planes], grid)
    return slices is not None and all(0 <= index < grid.GetDepth() for index in slices)


def images_of(series: Dataset) -> set[str]:
    keywords = "ContourImageSequence", "ReferencedInstanceSequence"
    return {uid for keyword in keywords for _, uid, _ in links_in([series], keyword)}


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not shows_broken_bytes(error):
            raise
        raise InputError(
            f"The structures of {name} are cut off or corrupt ({type(error).__name__}). "
            "Export them again."
        ) from error
