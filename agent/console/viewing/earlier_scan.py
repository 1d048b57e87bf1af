"""The scan that a job's contours came from: a follow-up's baseline, or an earlier planning CT."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import SimpleITK as sitk
from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.clinical.sets import authors_of
from agent.archive.store import Archive
from agent.archive.tables import BaselineRecord, Instance, Job, Series
from agent.archive.tables.json_types import CARRIED
from agent.common.structure_names import Aliases
from agent.console.templating import day
from agent.console.viewing.shapes import Shape
from agent.console.viewing.slices import Slices
from agent.console.viewing.stored_registration import StoredRegistration
from agent.console.viewing.stored_scan import StoredScan
from agent.dicom import reg
from agent.dicom.files import Header, items, read, text
from agent.dicom.images.stacks import Layout, Stack, lay_out
from agent.dicom.structures.baseline_glands import glands_on
from agent.dicom.structures.propagated_rois import PlanningContours, fitting
from agent.dicom.structures.structure_set import StructureSet
from agent.reports.listings.patient_names import as_written
from agent.results.partial_organs import PART_SUFFIX
from pipelines.contract import InputError
from pipelines.imaging.geometry import Floats, to_index, transform

GONE = "The earlier scan is no longer stored."


def series_under(db: Session, ids: Sequence[int]) -> Series:
    """`ids` are the files of a set, of its images, and perhaps of the clinic's registration."""
    rows = db.scalars(select(Instance).where(Instance.id.in_(ids[:2]))).all()
    if len(rows) < 2:
        raise InputError(GONE)
    return db.get_one(Series, next(row.series_uid for row in rows if row.id == ids[1]))


class EarlierScan:
    """Its `slices` have the clinician's contours, under the names that they have in the job."""

    def __init__(
        self, archive: Archive, job: Job, ids: list[int], later: Slices, aliases: Aliases
    ) -> None:
        with archive.reading() as db:
            series = series_under(db, ids)
            authors = authors_of(db, ids[:1]).get(ids[0])
            is_carried = db.scalar(select(BaselineRecord.carried).filter_by(drawing_id=ids[0]))
        set_file, *others = archive.files_of(ids)
        whole = StructureSet(Header(set_file.path, read(set_file.content())), aliases, authors)
        files = {Header(each.path, read(each.content(), 16_384)): each for each in others}
        layout = lay_out([each for each in files if text(each.dataset, "Modality") != reg.MODALITY])
        if series.modality == "CT":
            masks, stack = carried_from(whole, layout, series.frame_uid, job)
            draft = "" if whole.is_approved else "not approved, "
            self.caption = f"Earlier CT of {day(series.scan_date)}, {draft}{author_of(whole)}"
        else:
            glands, stack = glands_on(whole, layout)
            masks = dict(glands.masks)
            author = "carried over from the planning CT" if is_carried else author_of(whole)
            self.caption = f"Baseline of {day(series.study_date)}, {author}"
        scan = StoredScan([(files[e.header], e.number) for e in stack.frames], stack.lattice)
        shapes = {name: Shape.of_mask(mask, scan) for name, mask in masks.items()}
        self.slices = Slices(scan, shapes, shapes)
        if not self.slices.shapes:
            raise InputError("None of the earlier scan's contours can be read.")
        self.later = later
        self.first_image_uid = text(stack.headers[0].dataset, "SOPInstanceUID")

    def shifts(
        self, axis: int, at: Floats, registration: StoredRegistration | None
    ) -> tuple[Floats, Floats]:
        """In millimetres, from the later scan's pictures to this one's: two shifts for an index.

        The first frames the picture, and is rigid, so that the picture stays still at a click.
        The second leads to the very point that the registration gives.
        """
        if registration is None:
            shift = shift_between_organs(self.later, self.slices)
            return shift, shift
        middle = self.later.extent_of(self.later.framed).mean(0)
        middle[axis] = at[axis]
        framing = self.shift(middle, transform(registration.rigid, self.later.in_patient(middle)))
        return framing, self.shift(at, registration.counterpart(self.later.scanned_at(at)))

    def shift(self, index: Floats, counterpart: Floats) -> Floats:
        there = (to_index(self.slices.voxel, counterpart) + 0.5) * self.slices.spacing
        return np.asarray(there - (index + 0.5) * self.later.spacing)


def carried_from(
    whole: StructureSet, layout: Layout, frame_uid: str, job: Job
) -> tuple[dict[str, sitk.Image], Stack]:
    """The contours that were offered to the job. Its findings name any that cannot be read."""
    contours = PlanningContours(whole, frame_uid)
    stack = contours.structure_set.stack_in(layout)
    grid = stack.grid()
    carried = [each for each in job.structures if each.source == CARRIED]
    names_in_job = {each.name: each.name for each in carried}
    names_in_job |= {each.earlier_name: each.name for each in carried if each.earlier_name}
    offered: list[str] = []
    masks: dict[str, sitk.Image] = {}
    for roi in contours.rois:
        with suppress(InputError):
            mask = roi.crop_on(grid)
            offered.append(typed := fitting(roi.name, offered))
            name = names_in_job.get(typed) or names_in_job.get(typed + PART_SUFFIX)
            masks.setdefault(name or roi.standard or typed, mask)
    return masks, stack


def shift_between_organs(later: Slices, earlier: Slices) -> Floats:
    """For a job that has no registration. Where a scan ends, an organ's end says nothing."""
    shifts: list[Floats] = []
    weights: list[Floats] = []
    for name in later.shapes.keys() & earlier.shapes.keys():
        ends = {each: each.extent_of([name]) + np.array([[0], [1]]) for each in (later, earlier)}
        shifts.extend(ends[earlier] * earlier.spacing - ends[later] * later.spacing)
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
