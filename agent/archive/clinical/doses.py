"""A patient's doses and plans as the index knows them, and the contours that each dose is for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import select, union
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.clinical.anatomy import DosePlace, Scan, is_same_anatomy, scans_named_by
from agent.archive.clinical.record import PatientRecord
from agent.archive.states import UNFINISHED, CtKind
from agent.archive.tables import Dose, Job, Patient, Review, Series, StoredSet
from agent.common.hashing import digest
from agent.common.structure_roles import Author
from agent.dicom.patient_identity import Person


@dataclass(frozen=True)
class DoseSource:
    """A set that was sent, or a job's result. Its figures stand for as long as its `mark` does.

    `rois` are the numbers of the set's ROIs that get figures. `reviews` are those of the job, or
    those that the set gave.
    """

    name: str
    mark: str
    series: Series
    stored: StoredSet | None = None
    job: Job | None = None
    rois: Sequence[int] = ()
    reviews: Sequence[Review] = field(default_factory=list)

    @property
    def has_file(self) -> bool:
        if self.job:
            return not self.job.removed
        return bool(self.stored and self.stored.file)


def sources_of(record: PatientRecord, dose: Dose) -> list[DoseSource]:
    """The results and the sets that lie on the anatomy which the dose was computed for."""
    place = DosePlace(dose.scan_uid, dose.set_uid)
    scans = scans_in(record, dose.frame_uid, dose.series.person)
    job_ids = [job.id for job in record.results]
    query = select(Review).where(Review.job_id.in_(job_ids)).order_by(Review.structure)
    reviews = record.db.scalars(query).all()
    jobs = [
        job
        for job in record.results
        if job.state not in UNFINISHED and not job.is_refiled
        if job.series.frame_uid == dose.frame_uid and is_same_anatomy(place, job.series_uid, scans)
    ]
    sources = []
    for job in jobs:
        given = [each for each in reviews if each.job_id == job.id]
        reviewed = [(each.structure, each.drawing_id, each.roi) for each in given]
        mark = digest([job.id, reviewed, dose.files])
        sources.append(DoseSource(f"job {job.id}", mark, job.series, job=job, reviews=given))
    drawn = {each.name for job in jobs for each in job.structures if each.cm3}
    for stored in (each for each in record.sets if each.counts):
        rois = [
            roi
            for roi in stored.rois
            if roi.frame_uid == dose.frame_uid
            if is_same_anatomy(place, stored.scans.get(roi.number, ""), scans)
            # The result itself has the figures of the node's own contours.
            if stored.authors.get(roi.number) != Author.NODE or not any(map(roi.stands_for, drawn))
        ]
        if rois:
            given = [each for each in reviews if each.set_id == stored.id]
            numbers = [roi.number for roi in rois]
            scan_is_here = record.summary_of(record.scan_under(stored, rois)) is not None
            what = stored.digest, stored.aliases_digest, numbers, stored.authors, scan_is_here
            mark = digest([*what, [each.roi for each in given], stored.series.person, dose.files])
            source = DoseSource(
                source_name(stored), mark, stored.series, stored, rois=numbers, reviews=given
            )
            sources.append(source)
    return sources


def source_name(stored: StoredSet) -> str:
    return digest([stored.series_uid, stored.uid])


def scans_in(record: PatientRecord, frame_uid: str, person: Person) -> dict[str, Scan]:
    """A person's scans in a frame of reference, with those that are known only from a set."""
    scans: dict[str, Scan] = {}
    for stored in sorted(record.sets, key=lambda each: each.series.study_date, reverse=True):
        if stored.counts and stored.series.person.may_be(person):
            series = stored.series
            scans |= scans_named_by(stored, frame_uid, series.study_date, series.study_uid)
    for each in record.series.values():
        if each.modality in ("CT", "MR", "PT") and each.frame_uid == frame_uid:
            scans.pop(each.uid, None)
            if each.person.may_be(person):
                scans[each.uid] = Scan(
                    each.uid,
                    each.modality,
                    each.scan_date,
                    each.study_uid,
                    is_daily=each.ct_kind == CtKind.DAILY,
                    has_plan=each.has_plan,
                )
    return scans


def dose_work_in(db: Session) -> int:
    """The number of patients whose dose figures or fractions are not up to date."""
    due = select(Patient.patient_id).join(Dose).where(Dose.due.is_(True))
    unread = select(Patient.patient_id).join(Series).where(Series.unrouted.is_(True))
    has_dose = Patient.patient_id.in_(select(Patient.patient_id).join(Dose).correlate(None))
    is_a_set = Series.modality.in_(("RTSTRUCT", "SEG"))
    bearing = Series.modality.in_(("RTDOSE", "RTPLAN", "RTRECORD")) | (is_a_set & has_dose)
    return len(db.scalars(union(due, unread.where(bearing))).all())


def drop_doses(db: Session, doses: Sequence[Dose]) -> None:
    for dose in doses:
        audit.record(db, audit.DOSE_DROPPED, audit.NODE, dose.series, dose=dose.uid)
        db.delete(dose)
    db.flush()
