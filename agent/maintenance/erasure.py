"""Erase one patient. The audit trail keeps its entries, under a key that now names nobody."""

from __future__ import annotations

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.instances import cohort_lists
from agent.archive.jobs.cancellations import cancel_deliveries
from agent.archive.models.commissioning import erase_cases
from agent.archive.patients import mark_changed, read_again
from agent.archive.states import JobState
from agent.archive.store import Archive
from agent.archive.tables import (
    AuditEntry,
    BaselineRecord,
    Delivery,
    Fetch,
    Job,
    MissingPart,
    Patient,
    Receipt,
    Remark,
    Series,
)
from agent.maintenance.patient_data import PatientData, patient_data_of
from agent.maintenance.retention import end_removal, removal_lock, remove, remove_files
from agent.maintenance.vacuum import vacuum
from pipelines.contract import InputError

NOT_VACUUMED = (
    "The patient is erased, but the database's own files may still hold the name: a long query was "
    "open, or this role does not own the database. Correct that, and run this again."
)


def erase(archive: Archive, patient_id: str, issuer: str | None, actor: str) -> dict[str, int]:
    with removal_lock(archive, -1):
        with archive.reading() as db:
            seen = patient_data_of(db, archive, patient_id, issuer)
        with archive.writing() as db:
            data = patient_data_of(db, archive, patient_id, issuer, seen)
            if running := [job.id for job in data.jobs if job.state == JobState.RUNNING]:
                raise InputError(f"Job {running[0]} is computing. Let it end, or cancel it, first.")
            cohort_lists.refuse_while_fetching(db, patient_id)
            for job in data.jobs:
                cancel_deliveries(db, job.deliveries, "The patient was erased.", actor)
            remove_patient_data(db, archive, data)
            mark_changed(db, patient_id)  # another patient with this ID may have a verdict on them
            cohort_lists.forget_patient(db, patient_id)
            keys = [each.key for each in data.patients]
            audit.record(db, audit.ERASED, actor, keys=keys, **data.counts())
        end_removal(archive)
        if not vacuum(archive):
            raise InputError(NOT_VACUUMED)
    return data.counts()


def remove_patient_data(db: Session, archive: Archive, data: PatientData) -> None:
    jobs = [job.id for job in data.jobs]
    keys = [each.key for each in data.patients]
    uids = [each.uid for each in data.series]
    files = {file.id for file in data.files}
    entries = select(AuditEntry.number).where(AuditEntry.patient_key.in_(keys))
    baselines = [each.id for each in db.scalars(select(BaselineRecord)) if each.drawing_id in files]
    for statement in (
        delete(Remark).where(Remark.number.in_(entries)),
        delete(Delivery).where(Delivery.job_id.in_(jobs)),
        delete(Job).where(Job.id.in_(jobs)),
        delete(BaselineRecord).where(
            BaselineRecord.series_uid.in_(uids) | BaselineRecord.id.in_(baselines)
        ),
        delete(Fetch).where(Fetch.series_uid.in_(uids)),
        delete(Receipt).where(Receipt.series_uid.in_(uids)),
        delete(MissingPart).where(MissingPart.series_uid.in_(uids)),
    ):
        db.execute(statement)
    erase_cases(db, keys, uids)
    # A series that is now another patient's stays, without these files.
    shared = [file for file in data.files if file.series_uid not in uids]
    for file in shared:
        path = archive.path_of(file)
        size = path.stat().st_size if path.exists() else 0
        db.execute(update(Series).filter_by(uid=file.series_uid).values(size=Series.size - size))
    read_again(db, {file.series_uid for file in shared if file.current})
    for path in data.strays:
        remove(path)
    for job in jobs:
        remove(archive.result_folder(job).path)
    remove_files(db, archive, data.files)
    db.execute(delete(Series).where(Series.uid.in_(uids)))
    db.execute(delete(Patient).where(Patient.key.in_(keys)))
