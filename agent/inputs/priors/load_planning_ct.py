"""Load a planning CT with what another scan is to inherit from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from agent.common.structure_names import GLANDS, Aliases
from agent.common.structure_roles import TARGETS
from agent.dicom import reg
from agent.dicom.files import read_header, text
from agent.dicom.images.stacks import Stack, lay_out
from agent.dicom.images.volumes import crop_onto, load_volume
from agent.dicom.structures.propagated_rois import PlanningContours, fitting, sign_of_a_part
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import StructureSet
from agent.inputs.facts import day, facts_of
from pipelines.contract import EarlierCT, InputError, Scan, Structure
from pipelines.imaging.geometry import touches_edge, volume_cm3


class Inheritance:
    """`paths` are the set's, its images' and perhaps a registration's. `heir` is the other scan."""

    def __init__(self, paths: Sequence[Path], heir: Stack, aliases: Aliases) -> None:
        drawing, headers = StructureSet.open(paths[0], aliases), list(map(read_header, paths[1:]))
        self.starts = [h for h in headers if text(h.dataset, "Modality") == reg.MODALITY]
        images = [header for header in headers if header not in self.starts]
        self.plan = PlanningContours(drawing, text(images[0].dataset, "FrameOfReferenceUID"))
        self.stack, self.heir = self.plan.drawing.stack_in(lay_out(images)), heir.headers[0].dataset
        self.scan, self.grid = (
            Scan(load_volume(self.stack), facts_of(self.stack)),
            self.stack.grid(),
        )
        approval = "approved" if drawing.is_approved else "not marked as approved"
        taken = day(self.stack.frames[0], "StudyDate") or "an unknown day"
        self.notes = [f"The carried contours are from the CT of {taken}; their set is {approval}."]

    def whole_set(self) -> EarlierCT:
        self.notes += self.plan.notes
        structures: list[Structure] = []
        for roi, each in self.drawn(self.plan.rois):
            name = fitting(roi.name, [other.name for other in structures])
            sign = None if each.role in TARGETS else sign_of_a_part(roi, each.mask)
            if sign:
                self.notes.append(f"{roi.name} is incomplete on the earlier CT: {sign}.")
            colour, cut = self.plan.looks[roi].colour, each.cut or bool(sign)
            structures.append(replace(each, name=name, colour=colour, cut=cut))
        return self.holding(structures)

    def glands(self) -> EarlierCT:
        """Under TG-263's names, as a follow-up has them."""
        names = {roi: name for name, roi in self.plan.drawing.organs(GLANDS).items()}
        glands = [
            replace(each, name=names[roi], role="ORGAN", cut=each.cut or each.open_ended)
            for roi, each in self.drawn(list(names))
        ]
        return self.holding(glands)

    def drawn(self, rois: Sequence[Roi]) -> Iterator[tuple[Roi, Structure]]:
        """One that cannot be read is named, and does not stop the rest."""
        for roi in rois:
            try:
                mask = self.mask_of(roi)
            except InputError as error:
                self.notes.append(f"Left out: {error}")
                continue
            role, meets_end = self.plan.roles[roi], touches_edge(mask, self.scan.image)
            each = Structure(roi.name, mask, cut="~" in roi.name, role=role, open_ended=meets_end)
            yield roi, replace(each, carried=True)

    def mask_of(self, roi: Roi) -> sitk.Image:
        if not volume_cm3(mask := crop_onto(roi.crop_on(self.grid), self.scan.image)):
            raise InputError(f"{roi.name} covers no voxel of its own CT.")
        return mask

    def holding(self, structures: Sequence[Structure]) -> EarlierCT:
        frames = text(self.heir, "FrameOfReferenceUID"), self.plan.frame_uid
        start = reg.matrix_between(self.starts[0], *frames) if self.starts else None
        given = None if start is None else start.tolist()
        used = ["The clinic's registration was offered as the start."] if given else []
        return EarlierCT(self.scan, structures, [*self.notes, *used], given)
