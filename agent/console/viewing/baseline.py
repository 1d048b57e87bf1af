"""A follow-up's baseline: whose it is, and which of its slices matches one of the follow-up's."""

from __future__ import annotations

import numpy as np

from agent.archive.result_folder import object_name
from agent.archive.store import Archive
from agent.archive.tables import BaselineRecord, Job
from agent.common.structure_names import Aliases
from agent.console.templating import day
from agent.console.viewing.shapes import Shape
from agent.console.viewing.slices import Slices
from agent.console.viewing.stored_scan import StoredScan
from agent.dicom import reg
from agent.dicom.files import Header, items, read, text
from agent.dicom.images.stacks import lay_out
from agent.dicom.structures.baseline_glands import Glands
from agent.dicom.structures.structure_set import StructureSet
from agent.reports.listings.patient_names import as_written
from agent.results.encodings import RIGID, drawing_in
from pipelines.imaging.geometry import Floats, to_index, transform

REGISTRATION = object_name(RIGID)


class Baseline:
    def __init__(
        self, archive: Archive, job: Job, atlas: BaselineRecord, ours: Slices, aliases: Aliases
    ) -> None:
        (ids,) = (each for each in job.inputs.values() if atlas.drawing_id in each)
        drawn, *images = archive.files_of(ids)
        files = {Header(each.path, read(each.content(), 16_384)): each for each in images}
        glands = Glands(drawing_in(drawn, aliases), lay_out([*files]))
        frames = glands.stack.frames
        scan = StoredScan([(files[e.header], e.number) for e in frames], glands.stack.lattice)
        shapes = {name: Shape.of_mask(mask, scan) for name, mask in glands.masks.items()}
        self.ours, self.slices = ours, Slices(scan, shapes, shapes)
        author = "carried over from the planning CT" if atlas.carried else author_of(glands.drawing)
        self.caption = f"Baseline of {day(atlas.scan.study_date)}, {author}"
        self.rigid = None
        if REGISTRATION in job.digests:
            written = read(archive.result_of(job, REGISTRATION).content())
            self.rigid = np.linalg.inv(reg.matrix_in(items(written, "RegistrationSequence")[1]))

    def shift(self, axis: int, index: int) -> Floats:
        """In millimetres, from the glands' middle on a slice of the follow-up to its match."""
        ours, theirs = self.ours, self.slices
        if self.rigid is None:
            return shift_between_glands(ours, theirs)
        here = ours.extent_of(ours.framed).mean(0)
        here[axis] = index
        there = to_index(theirs.voxel, transform(self.rigid, ours.in_patient(here)))
        return np.asarray((there + 0.5) * theirs.spacing - (here + 0.5) * ours.spacing)


def shift_between_glands(ours: Slices, theirs: Slices) -> Floats:
    """For a pipeline that gives no registration. Where a scan ends, a gland's end says nothing."""
    shifts, weights = [], []
    for name in ours.shapes.keys() & theirs.shapes.keys():
        ends = {each: each.extent_of([name]) + np.array([[0], [1]]) for each in (ours, theirs)}
        shifts += [*(ends[theirs] * theirs.spacing - ends[ours] * ours.spacing)]
        is_true = np.all([(end > 0) & (end < each.size) for each, end in ends.items()], 0)
        weights += [*np.where(is_true, 1, 1e-6)]
    return np.average(shifts, 0, np.array(weights)) if shifts else np.zeros(3)


def author_of(drawing: StructureSet) -> str:
    dataset = drawing.dataset
    drawers = [text(each, "ROIInterpreter") for each in items(dataset, "RTROIObservationsSequence")]
    drawers += [text(dataset, keyword) for keyword in ("ContentCreatorName", "OperatorsName")]
    roles = {"drawn": next(filter(None, drawers), "")}
    roles["approved"] = text(dataset, "ReviewerName") * drawing.is_approved
    said = ", ".join(f"{role} by {as_written(name)}" for role, name in roles.items() if name)
    return said or f"from {text(dataset, 'Manufacturer') or 'a system'}, which names no author"
