"""Load a planning CT with the contours that are propagated from it to another scan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from agent.common.structure_names import GLANDS
from agent.common.structure_roles import TARGETS
from agent.dicom import reg
from agent.dicom.files import read_header, text
from agent.dicom.images.stacks import Stack, lay_out
from agent.dicom.images.volumes import crop_onto, load_volume
from agent.dicom.structures.propagated_rois import PlanningContours, fitting, sign_of_a_part
from agent.dicom.structures.rois import Roi
from agent.inputs.facts import day, facts_of
from agent.inputs.set_reader import SetReader
from pipelines.contract import EarlierCT, InputError, Scan, Structure
from pipelines.imaging.geometry import touches_edge, volume_cm3


class PlanningCt:
    """`paths` are the set's, its images' and perhaps a registration's. `target` is the new scan."""

    def __init__(self, paths: Sequence[Path], target: Stack, sets: SetReader) -> None:
        structure_set = sets.open(paths[0])
        headers = [read_header(path) for path in paths[1:]]
        self.starts = [h for h in headers if text(h.dataset, "Modality") == reg.MODALITY]
        images = [header for header in headers if header not in self.starts]
        self.contours = PlanningContours(
            structure_set, text(images[0].dataset, "FrameOfReferenceUID")
        )
        self.stack = self.contours.structure_set.stack_in(lay_out(images))
        self.target_frame_uid = text(target.headers[0].dataset, "FrameOfReferenceUID")
        self.scan = Scan(load_volume(self.stack), facts_of(self.stack))
        self.grid = self.stack.grid()
        approval = "approved" if structure_set.is_approved else "not marked as approved"
        taken = day(self.stack.frames[0], "StudyDate") or "an unknown day"
        self.notes = [f"The carried contours are from the CT of {taken}; their set is {approval}."]

    def whole_set(self) -> EarlierCT:
        self.notes += self.contours.notes
        structures: list[Structure] = []
        for roi, each in self.drawn(self.contours.rois):
            name = fitting(roi.name, [other.name for other in structures])
            sign = (
                None if each.role in TARGETS else sign_of_a_part(roi, each.mask, self.stack.numbers)
            )
            if sign:
                self.notes.append(f"{roi.name} is incomplete on the earlier CT: {sign}.")
            colour, cut = self.contours.looks[roi].colour, each.cut or bool(sign)
            structures.append(replace(each, name=name, colour=colour, cut=cut))
        return self.as_input(structures)

    def glands(self) -> EarlierCT:
        """Under TG-263's names, as a follow-up has them."""
        names = {roi: name for name, roi in self.contours.structure_set.organs(GLANDS).items()}
        glands = [
            replace(each, name=names[roi], role="ORGAN", cut=each.cut or each.open_ended)
            for roi, each in self.drawn(list(names))
        ]
        return self.as_input(glands)

    def drawn(self, rois: Sequence[Roi]) -> Iterator[tuple[Roi, Structure]]:
        """One that cannot be read is named, and does not stop the rest."""
        for roi in rois:
            try:
                mask = self.mask_of(roi)
            except InputError as error:
                self.notes.append(f"Left out: {error}")
                continue
            structure = Structure(
                name=roi.name,
                mask=mask,
                cut="~" in roi.name,
                role=self.contours.roles[roi],
                open_ended=touches_edge(mask, self.scan.image),
                carried=True,
            )
            yield roi, structure

    def mask_of(self, roi: Roi) -> sitk.Image:
        if not volume_cm3(mask := crop_onto(roi.crop_on(self.grid), self.scan.image)):
            raise InputError(f"{roi.name} covers no voxel of its own CT.")
        return mask

    def as_input(self, structures: Sequence[Structure]) -> EarlierCT:
        start = None
        if self.starts:
            registration = reg.read_registration(self.starts[0])
            start = registration.between(self.target_frame_uid, self.contours.frame_uid)
        if start is None:
            return EarlierCT(self.scan, structures, self.notes)
        notes = [
            *self.notes,
            "The clinic's registration was offered as the starting point of the node's own.",
        ]
        return EarlierCT(self.scan, structures, notes, start.tolist())
