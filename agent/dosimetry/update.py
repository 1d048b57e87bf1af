"""Bring one dose's figures into line with the structures that its patient has now."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.clinical.doses import BEARING, person_of
from agent.archive.result_folder import PLAIN_RTSTRUCT
from agent.archive.states import UNFINISHED, Status
from agent.archive.store import Archive, keys_for_patient_id, route_again
from agent.archive.tables import Dose, DoseFigures, Instance, Job, Patient, Review, Series
from agent.archive.tables.dvh_types import DoseStatistics
from agent.common.hashing import digest
from agent.common.structure_names import Aliases
from agent.dicom.dose.summation import assemble, person_in
from agent.dicom.files import read_header
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.dosimetry.reviewed_extent import Tube, as_scored, reviewed_tubes
from agent.reports.dose.dvh import (
    UNKNOWN,
    Authorship,
    exposures_of,
    frames_named_by,
    is_turned_down,
)
from agent.results.encodings import structure_set_in
from pipelines.contract import InputError
from pipelines.imaging.dose import Grid

ANOTHER = "It names another patient than the dose does, by issuer, name or birth date."


def next_due(archive: Archive) -> Dose | None:
    """The latest. A patient's wait until the rules have seen all that bears on them."""
    arriving = select(Patient.patient_id).join(Series)
    arriving = arriving.where(Series.unrouted.is_(True), Series.modality.in_(BEARING))
    due = select(Dose).join(Patient).where(Dose.due.is_(True), Patient.patient_id.not_in(arriving))
    with archive.reading() as db:
        return db.scalar(due.order_by(Dose.id.desc()).limit(1))


@dataclass(frozen=True)
class Source:
    """A set that was sent, or a job's result. Its figures stand for as long as its `mark` does."""

    name: str
    mark: str
    series: Series
    file: Instance | None = None
    job: Job | None = None
    known: Authorship = UNKNOWN
    tubes: Sequence[Tube] = ()


def sources_of(db: Session, dose: Dose) -> list[Source]:
    """Sets come in order of arrival. The index does not know their frames of reference."""
    theirs = Series.patient_key.in_(keys_for_patient_id(dose.series.patient.patient_id))
    results = select(Job).join(Job.series).where(theirs, Series.frame_uid == dose.frame_uid)
    results = results.where(Job.state.not_in(UNFINISHED), Job.patient_key == Series.patient_key)
    jobs = [job for job in db.scalars(results.order_by(Job.id)) if job.structures]
    sources = []
    for job in jobs:
        mark, tubes = job.digests.get(PLAIN_RTSTRUCT, ""), reviewed_tubes(db, job)
        mark = digest([mark, tubes]) if tubes else mark
        sources.append(Source(f"job {job.id}", mark, job.series, job=job, tubes=tubes))
    ours = sorted({each.name for job in jobs for each in job.structures if each.cm3})
    sets = select(Instance, Series).join(Series).where(theirs, Series.modality.in_(MODALITIES))
    for file, series in db.execute(sets.where(Instance.current).order_by(Instance.id)):
        reviews = select(Review.roi, Review.ruling).filter_by(drawing_id=file.id)
        rulings = dict(db.execute(reviews.order_by(Review.roi)).all())
        is_echo = any(each.status == Status.OWN_OUTPUT for each in series.verdicts)
        mark = digest([file.id, file.digest, rulings, ours, is_echo, person_of(series)])
        name = digest([series.uid, file.sop_uid])
        sources.append(Source(name, mark, series, file, known=Authorship(rulings, ours, is_echo)))
    return sources


class Dosimetry:
    """The work is done outside any transaction, and counts only if nothing changed meanwhile."""

    def __init__(self, archive: Archive, dose: Dose, aliases: Aliases) -> None:
        self.archive, self.dose, self.aliases = archive, dose, aliases
        self.stale: set[str] = set()
        self.fresh: list[DoseFigures] = []

    @cached_property
    def grids(self) -> list[Grid] | None:
        """None once retention has removed the dose. Its figures stay."""
        if self.dose.file_id is None:
            return None
        with self.archive.reading() as db:
            files = select(Instance).where(Instance.id.in_(self.dose.files)).order_by(Instance.id)
            found = db.scalars(files).all()
        assembly = assemble(read_header(self.archive.sound_path_of(each)) for each in found)
        for course in assembly.courses:
            if course.uid == self.dose.uid:
                return course.grids()
        raise InputError("Some of its files have been removed. Send them again.")

    def settle(self) -> None:
        with self.archive.reading() as db:
            sources = sources_of(db, self.dose)
            known = db.scalars(select(DoseFigures).filter_by(dose_id=self.dose.id))
            marks = {
                each.source: each.mark if each.file_id or each.job_id else "" for each in known
            }
        problem = None
        try:
            self.measure(sources, marks)
        except InputError as error:
            problem = str(error)
        with self.archive.writing() as db:
            dose = db.get(Dose, self.dose.id)
            if not dose or (dose.mark, dose.file_id) != (self.dose.mark, self.dose.file_id):
                return
            if [each.mark for each in sources_of(db, dose)] != [each.mark for each in sources]:
                return
            self.store(db, dose, marks.keys() & self.stale)
            conclude(db, dose, problem)

    def store(self, db: Session, dose: Dose, dropped: set[str]) -> None:
        theirs = delete(DoseFigures).filter_by(dose_id=dose.id)
        db.execute(theirs.where(DoseFigures.source.in_(dropped)))
        db.add_all(self.fresh)
        if self.fresh or dropped:
            counts = {"sets": len(self.fresh), "dropped": len(dropped)}
            audit.record(db, audit.DOSE_MEASURED, audit.NODE, dose.series, dose=dose.uid, **counts)

    def measure(self, sources: Sequence[Source], marks: dict[str, str]) -> None:
        opened = [(each, drawing) for each in sources if (drawing := self.open(each))]
        sets = [drawing for source, drawing in opened if source.file and self.is_theirs(drawing)]
        wanted = []
        for source, drawing in opened:
            with suppress(InputError):  # its contours cannot be read, as its figures will say
                if drawing in sets and is_turned_down(drawing, sets):
                    self.stale.add(source.name)
                    continue
            if marks.get(source.name) != source.mark:
                wanted.append((source, drawing))
        # A dose is read even with nothing to measure, so that its verdict tells of any fault.
        if (wanted or not marks or self.dose.problem) and (grids := self.grids):
            files = {source.file.id: drawing for source, drawing in opened if source.file}
            self.fresh = [self.figures_of(*each, grids, files) for each in wanted]
            self.stale |= {source.name for source, _ in wanted}

    def open(self, source: Source) -> StructureSet | None:
        """A file that is gone or damaged has a verdict of its own, and keeps its figures."""
        with suppress(InputError):
            if source.job:
                drawing = structure_set_in(
                    self.archive.result_of(source.job, PLAIN_RTSTRUCT), self.aliases
                )
            else:
                assert source.file
                drawing = StructureSet.open(self.archive.sound_path_of(source.file), self.aliases)
            if self.dose.frame_uid in frames_named_by(drawing):
                return drawing
        return None

    def is_theirs(self, drawing: StructureSet) -> bool:
        return person_of(self.dose.series).may_be(person_in(drawing.dataset))

    def figures_of(
        self,
        source: Source,
        drawing: StructureSet,
        grids: Sequence[Grid],
        files: Mapping[int, StructureSet],
    ) -> DoseFigures:
        problems: list[str] = []
        found, scored, frame = [], [], self.dose.frame_uid
        try:
            if not self.is_theirs(drawing):
                raise InputError(ANOTHER)
            found = list(exposures_of(drawing, frame, grids, problems, source.known))
            part = as_scored(drawing, source.tubes, files)
            scored = list(exposures_of(part, frame, grids, [])) if source.tubes else found
        except InputError as error:
            problems.append(str(error))
        return DoseFigures(
            dose_id=self.dose.id,
            source=source.name,
            mark=source.mark,
            series_uid=source.series.uid,
            file_id=source.file.id if source.file else None,
            job_id=source.job.id if source.job else None,
            drawing_uid=drawing.uid,
            drawn_at=drawing.drawn_at(source.file.received_at if source.file else 0),
            approved=drawing.is_approved,
            problems=problems,
            means={
                name_in(source.job, each) if source.job else str(each.roi): each.mean_gy
                for each in scored
                if each.is_covered
            },
            structures=found,
        )


def name_in(job: Job, exposure: DoseStatistics) -> str:
    named = (each.name for each in job.structures if each.label() == exposure.roi_name)
    return next(named, exposure.structure)


def conclude(db: Session, dose: Dose, problem: str | None) -> None:
    """The series' verdict tells of a problem, and of its end."""
    if problem != dose.problem:
        route_again(db, Series.uid == dose.series_uid)
    dose.due, dose.problem = False, problem
