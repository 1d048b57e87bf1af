"""A patient's doses and plans as the index knows them, and the contours that each dose is for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.clinical.record import PatientRecord
from agent.archive.states import UNFINISHED, CtKind
from agent.archive.tables import Dose, Job, Review, Series, StoredSet
from agent.common.hashing import digest
from agent.common.structure_roles import Author

UNPLACED = (
    "CTs of several days share its frame of reference, and no plan names its own. It is taken for "
    "a dose on the first. Send its RTPLAN and that plan's structure set."
)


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
    job_ids = [job.id for job in record.results]
    query = select(Review).where(Review.job_id.in_(job_ids)).order_by(Review.structure)
    reviews = record.db.scalars(query).all()
    jobs = [
        job
        for job in record.results
        if job.state not in UNFINISHED and not job.is_refiled
        if job.series.frame_uid == dose.frame_uid and is_same_anatomy(record, dose, job.series_uid)
    ]
    sources = []
    for job in jobs:
        given = [each for each in reviews if each.job_id == job.id]
        mark = digest([job.id, [(each.structure, each.drawing_id, each.roi) for each in given]])
        sources.append(DoseSource(f"job {job.id}", mark, job.series, job=job, reviews=given))
    drawn = {each.name for job in jobs for each in job.structures if each.cm3}
    for stored in (each for each in record.sets if each.counts):
        rois = [
            roi
            for roi in stored.rois
            if roi.frame_uid == dose.frame_uid
            if is_same_anatomy(record, dose, stored.scans.get(roi.number, ""))
            # The result itself has the figures of the node's own contours.
            if stored.authors.get(roi.number) != Author.NODE or not any(map(roi.stands_for, drawn))
        ]
        if rois:
            given = [each for each in reviews if each.set_id == stored.id]
            numbers = [roi.number for roi in rois]
            scan_is_here = record.summary_of(record.scan_under(stored, rois)) is not None
            what = stored.digest, stored.aliases_digest, numbers, stored.authors, scan_is_here
            mark = digest([*what, [each.roi for each in given], stored.series.person])
            source = DoseSource(
                source_name(stored), mark, stored.series, stored, rois=numbers, reviews=given
            )
            sources.append(source)
    return sources


def source_name(stored: StoredSet) -> str:
    return digest([stored.series_uid, stored.uid])


def is_same_anatomy(record: PatientRecord, dose: Dose, scan_uid: str) -> bool:
    """Of a scan in the dose's frame of reference. Another day's CT can share that frame."""
    if not (scan_uid and dose.scan_uid) or scan_uid == dose.scan_uid:
        return True
    planned, other = record.series.get(dose.scan_uid), record.series.get(scan_uid)
    if other and other.modality != "CT":
        return True
    if not (planned and other):
        return not dose.set_uid  # with no plan to follow, nothing speaks against it
    if other.ct_kind == CtKind.DAILY or (other.has_plan and planned.has_plan):
        return False
    return other.scan_date == planned.scan_date


def drop_doses(db: Session, doses: Sequence[Dose]) -> None:
    for dose in doses:
        audit.record(db, audit.DOSE_DROPPED, audit.NODE, dose.series, dose=dose.uid)
        db.delete(dose)
    db.flush()
