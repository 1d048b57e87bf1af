"""A follow-up's baseline: who drew it, and which of its slices matches one of the follow-up's."""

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
from agent.dicom.structures.baseline_glands import glands_on
from agent.dicom.structures.structure_set import StructureSet
from agent.reports.listings.patient_names import as_written
from agent.results.encodings import RIGID, structure_set_in
from pipelines.imaging.geometry import Floats, to_index, transform

REGISTRATION = object_name(RIGID)


class Baseline:
    def __init__(
        self,
        archive: Archive,
        job: Job,
        record: BaselineRecord,
        follow_up: Slices,
        aliases: Aliases,
    ) -> None:
        (ids,) = (each for each in job.inputs.values() if record.drawing_id in each)
        set_file, *images = archive.files_of(ids)
        files = {Header(each.path, read(each.content(), 16_384)): each for each in images}
        glands, stack = glands_on(structure_set_in(set_file, aliases), lay_out(list(files)))
        frames = stack.frames
        scan = StoredScan([(files[e.header], e.number) for e in frames], stack.lattice)
        shapes = {name: Shape.of_mask(mask, scan) for name, mask in glands.masks.items()}
        self.follow_up = follow_up
        self.slices = Slices(scan, shapes, shapes)
        author = (
            "carried over from the planning CT" if record.carried else author_of(glands.in_frame)
        )
        self.caption = f"Baseline of {day(record.scan.study_date)}, {author}"
        self.rigid = None
        if REGISTRATION in job.digests:
            written = read(archive.result_of(job, REGISTRATION).content())
            self.rigid = np.linalg.inv(reg.matrix_in(items(written, "RegistrationSequence")[1]))

    def shift(self, axis: int, index: int) -> Floats:
        """In millimetres, from the glands' middle on a slice of the follow-up to its match."""
        follow_up = self.follow_up
        baseline = self.slices
        if self.rigid is None:
            return shift_between_glands(follow_up, baseline)
        here = follow_up.extent_of(follow_up.framed).mean(0)
        here[axis] = index
        there = to_index(baseline.voxel, transform(self.rigid, follow_up.in_patient(here)))
        return np.asarray((there + 0.5) * baseline.spacing - (here + 0.5) * follow_up.spacing)


def shift_between_glands(follow_up: Slices, baseline: Slices) -> Floats:
    """For a pipeline that gives no registration. Where a scan ends, a gland's end says nothing."""
    shifts: list[Floats] = []
    weights: list[Floats] = []
    for name in follow_up.shapes.keys() & baseline.shapes.keys():
        ends = {
            each: each.extent_of([name]) + np.array([[0], [1]]) for each in (follow_up, baseline)
        }
        shifts.extend(ends[baseline] * baseline.spacing - ends[follow_up] * follow_up.spacing)
        is_within_scans = np.all([(end > 0) & (end < each.size) for each, end in ends.items()], 0)
        weights.extend(np.where(is_within_scans, 1, 1e-6))
    return np.average(shifts, 0, np.array(weights)) if shifts else np.zeros(3)


def author_of(structure_set: StructureSet) -> str:
    dataset = structure_set.dataset
    names = [text(each, "ROIInterpreter") for each in items(dataset, "RTROIObservationsSequence")]
    names += [text(dataset, keyword) for keyword in ("ContentCreatorName", "OperatorsName")]
    author = next(filter(None, names), "")
    approver = text(dataset, "ReviewerName")
    credits = []
    if author:
        credits.append(f"drawn by {as_written(author)}")
    if approver and structure_set.is_approved:
        credits.append(f"approved by {as_written(approver)}")
    if credits:
        return ", ".join(credits)
    return f"from {text(dataset, 'Manufacturer') or 'a system'}, which names no author"
