"""Compute the figures that one dose lacks, for the structures that its patient has now."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.clinical.doses import DoseSource, sources_of
from agent.archive.clinical.record import PatientRecord
from agent.archive.clinical.rt_objects import RtObjects
from agent.archive.clinical.sets import drawn_at
from agent.archive.patients import mark_changed
from agent.archive.result_folder import PLAIN_RTSTRUCT
from agent.archive.store import Archive
from agent.archive.tables import Dose, DoseFigures, Job, Patient, Series, StoredSet
from agent.archive.tables.dvh_types import DoseStatistics
from agent.archive.tables.record_types import VoxelGrid
from agent.common.structure_names import Aliases
from agent.dicom.dose.attributes import DOSE, PLAN
from agent.dicom.dose.summation import PlanDose
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.inputs.volumes import image_of
from agent.reports.agreement.scoring import is_tube, scored_outlines
from agent.reports.dose.dvh import empty_segments, statistics_of
from agent.reports.dose.grid_choice import Grids
from agent.results.encodings import structure_set_in
from pipelines.contract import InputError
from pipelines.imaging.dose import Grid
from pipelines.imaging.geometry import volume_cm3

ANOTHER = "It names another patient than the dose does, by issuer, name or birth date."


def next_due(archive: Archive) -> Dose | None:
    """The latest. A patient's wait until all that bears on them is in the record."""
    bearing = Series.modality.in_((DOSE, PLAN, *MODALITIES))
    arriving = select(Patient.patient_id).join(Series).where(Series.unrouted.is_(True), bearing)
    is_settled = Patient.patient_id.not_in(arriving), Patient.due_at.is_(None), ~Patient.outdated
    due = select(Dose).join(Patient).where(Dose.due.is_(True), *is_settled)
    with archive.reading() as db:
        return db.scalar(due.order_by(Dose.id.desc()).limit(1))


class Dosimetry:
    """The work is done outside any transaction. Figures count only if their source is unchanged."""

    def __init__(self, archive: Archive, dose: Dose, aliases: Aliases) -> None:
        self.archive, self.dose, self.aliases = archive, dose, aliases
        self.patient_id = dose.series.patient.patient_id
        self.sets: dict[int, StoredSet] = {}
        self.grids_of_rois: dict[str, dict[int, VoxelGrid]] = {}

    def settle(self) -> None:
        with self.archive.reading() as db:
            record = PatientRecord(db, self.patient_id)
            known = db.scalars(select(DoseFigures).filter_by(dose_id=self.dose.id))
            marks = {each.source: each.mark for each in known}
            lacking = [
                each
                for each in sources_of(record, self.dose)
                if each.has_file and marks.get(each.name) != each.mark
            ]
            whole = self.whole_dose(record)
            self.sets = {each.id: each for each in record.sets}
            self.grids_of_rois = {each.name: grids_under(each, record) for each in lacking}
        fresh, problem = [], None
        try:
            # A dose is read even with nothing to measure, so that its verdict tells of any fault.
            if whole:
                exports = self.exports_of(*whole)
                fresh = [self.figures_of(each, exports) for each in lacking]
            elif self.dose.file_id:
                raise InputError("Its files can no longer be read. Send them again.")
        except InputError as error:
            problem = str(error)
        with self.archive.writing() as db:
            dose = db.get(Dose, self.dose.id)
            if dose and (dose.mark, dose.file_id) == (self.dose.mark, self.dose.file_id):
                self.store(db, dose, fresh)
                conclude(db, dose, problem)

    def whole_dose(self, record: PatientRecord) -> tuple[PlanDose, RtObjects] | None:
        """None once retention has removed its files. Its figures stay."""
        objects = RtObjects(record)
        for whole in objects.assembly.doses:
            if self.dose.file_id and objects.dose_files[whole.first].file_id == self.dose.file_id:
                return whole, objects
        return None

    def exports_of(self, whole: PlanDose, objects: RtObjects) -> list[Grids]:
        """One of the others that is faulty, or that retention has removed, is done without."""
        exports: list[Grids] = [self.grids_of(whole, objects)]
        for other in whole.others:
            with suppress(InputError):
                exports.append(self.grids_of(other, objects))
        return exports

    def grids_of(self, whole: PlanDose, objects: RtObjects) -> list[Grid]:
        volumes = []
        for volume in whole.volumes:
            files = [objects.dose_files[each].file for each in volume]
            paths = [self.archive.sound_path_of(file) for file in files if file]
            if len(paths) < len(volume):
                raise InputError("Some of its files have been removed. Send them again.")
            volumes.append([replace(each, path=p) for each, p in zip(volume, paths, strict=True)])
        return replace(whole, volumes=volumes).grids()

    def store(self, db: Session, dose: Dose, fresh: Sequence[DoseFigures]) -> None:
        marks = {
            each.name: each.mark for each in sources_of(PatientRecord(db, self.patient_id), dose)
        }
        valid = [each for each in fresh if marks.get(each.source) == each.mark]
        for figures in valid:
            db.merge(figures)
        if valid:
            details = {"dose": dose.uid, "sets": len(valid)}
            audit.record(db, audit.DOSE_MEASURED, audit.NODE, dose.series, **details)

    def open(self, stored: StoredSet) -> StructureSet:
        if stored.file is None:
            raise InputError("Retention has removed the structure set.")
        path = self.archive.sound_path_of(stored.file)
        return StructureSet.open(path, self.aliases, stored.authors)

    def figures_of(self, source: DoseSource, exports: Sequence[Grids]) -> DoseFigures:
        stored, job = source.stored, source.job
        figures = DoseFigures(
            dose_id=self.dose.id,
            source=source.name,
            mark=source.mark,
            series_uid=source.series.uid,
            file_id=stored.file_id if stored else None,
            set_id=stored.id if stored else None,
            job_id=job.id if job else None,
            drawing_uid=stored.uid if stored else "",
            drawn_at=drawn_at(stored) if stored else "",
            approved=bool(stored and stored.is_approved),
            problems=[],
            means={},
            structures=[],
        )
        try:
            if not self.dose.series.person.may_be(source.series.person):
                raise InputError(ANOTHER)
            if job:
                self.measure_result(figures, job, source, exports)
            elif stored:
                self.measure_set(figures, stored, source, exports)
        except InputError as error:
            figures.problems.append(str(error))
        return figures

    def measure_result(
        self, figures: DoseFigures, job: Job, source: DoseSource, exports: Sequence[Grids]
    ) -> None:
        result = structure_set_in(self.archive.result_of(job, PLAIN_RTSTRUCT), self.aliases)
        rois = result.drawn_in(self.dose.frame_uid)
        found = statistics_of(rois, exports, figures.problems)
        figures.drawing_uid = result.uid
        figures.structures = [with_volume(each, job.structures[each.roi].cm3) for each in found]

        # A clinician draws a cord only as far as the plan needs it, so only that part compares.
        names, parts = [each.name for each in job.structures], {}
        for review in (each for each in source.reviews if is_tube(each.structure)):
            number = names.index(review.structure)
            with suppress(InputError):
                if review.set_id and number in rois:
                    drawn = self.open(self.sets[review.set_id]).rois[review.roi]
                    parts[number] = scored_outlines(drawn, rois[number])
        scored = statistics_of(rois | parts, exports, []) if parts else found
        figures.means = {names[each.roi]: each.mean_gy or 0 for each in scored if each.is_covered}

    def measure_set(
        self, figures: DoseFigures, stored: StoredSet, source: DoseSource, exports: Sequence[Grids]
    ) -> None:
        structure_set = self.open(stored)
        rois = structure_set.drawn_in(self.dose.frame_uid)
        figures.problems += empty_segments(structure_set)
        reviewed = [each.roi for each in source.reviews]
        found = statistics_of(rois, exports, figures.problems, source.rois, reviewed)
        scan_grids = self.grids_of_rois[source.name]
        figures.structures = [
            with_volume(each, volume_on(scan_grids.get(each.roi), rois[each.roi]) or each.cm3)
            for each in found
        ]
        figures.means = {str(each.roi): each.mean_gy or 0 for each in found if each.is_covered}


def grids_under(source: DoseSource, record: PatientRecord) -> dict[int, VoxelGrid]:
    """For each ROI of a set, the grid of its scan, if that has come."""
    grids = {}
    scans = source.stored.scans if source.stored else {}
    for number, scan_uid in scans.items():
        summary = record.summary_of(scan_uid)
        if summary and summary.volumes:
            grids[number] = summary.volumes[0].grid
    return grids


def volume_on(grid: VoxelGrid | None, roi: Roi) -> float | None:
    """None with no scan, or where the ROI goes on beyond it. Its outlines then give its volume."""
    with suppress(InputError):
        if grid and not (raster := roi.rasterise(image_of(grid))).is_clipped:
            return volume_cm3(raster.mask)
    return None


def with_volume(statistics: DoseStatistics, cm3: float) -> DoseStatistics:
    """A contour's volume is that of its voxels on its scan, here as everywhere else."""
    return statistics.model_copy(update={"cm3": round(cm3, 3)})


def conclude(db: Session, dose: Dose, problem: str | None) -> None:
    """The series' verdict tells of a problem. The record also finds what has changed meanwhile."""
    dose.due, dose.problem = False, problem
    mark_changed(db, dose.series.patient.patient_id)
