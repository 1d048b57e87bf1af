"""Erase one patient. The audit trail keeps its entries, under a key that now names nobody."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from agent import audit
from agent.archive.retention import files_of, removal_lock, remove_files, users_of
from agent.archive.store import Archive
from agent.archive.tables import (
    Atlas,
    AuditEntry,
    Delivery,
    Fetch,
    Instance,
    Job,
    JobState,
    Patient,
    Receipt,
    Remark,
    Series,
)
from agent.dicom.files import read_header, text
from pipelines.contract import InputError


@dataclass(frozen=True)
class Holdings:
    patients: Sequence[Patient]
    series: Sequence[Series]
    files: Sequence[Instance]
    jobs: Sequence[Job]

    def counts(self) -> dict[str, int]:
        return {"series": len(self.series), "files": len(self.files), "jobs": len(self.jobs)}


def holdings_of(db: Session, archive: Archive, patient_id: str, issuer: str | None) -> Holdings:
    """Planning systems often drop the issuer, so what has none counts as this patient's too."""
    patients = db.scalars(select(Patient).filter_by(patient_id=patient_id)).all()
    issuers = sorted({each.issuer for each in patients} - {""})
    if issuer is None and len(issuers) > 1:
        raise InputError(f"That ID has the issuers {', '.join(map(repr, issuers))}. Give --issuer.")
    if issuer is not None:
        meant = (issuer, "") if issuers == [issuer] else (issuer,)
        patients = [each for each in patients if each.issuer in meant]
    if not patients:
        raise InputError("The archive holds no patient with that ID. `contourd series` lists them.")
    keys = [each.key for each in patients]
    series = db.scalars(select(Series).where(Series.patient_key.in_(keys))).all()
    files = {*files_of(db, series), *misfiled(db, archive, patients)}
    jobs = {*db.scalars(select(Job).where(Job.patient_key.in_(keys)))}
    touched = db.scalars(select(Series).where(Series.uid.in_({f.series_uid for f in files}))).all()
    ids = {file.id for file in files}
    jobs |= {
        job for job in users_of(db, touched, ids) if job.series in series or ids & job.input_ids
    }
    return Holdings(patients, series, list(files), list(jobs))


def misfiled(db: Session, archive: Archive, patients: Sequence[Patient]) -> list[Instance]:
    """Copies under this patient's name, of series that were since sent again as another's."""
    names, found = {(each.patient_id, each.issuer) for each in patients}, []
    for file in db.scalars(select(Instance).filter_by(current=False)):
        with suppress(InputError, OSError):
            dataset = read_header(archive.path_of(file)).dataset
            if (text(dataset, "PatientID"), text(dataset, "IssuerOfPatientID")) in names:
                found.append(file)
    return found


def erase(archive: Archive, patient_id: str, issuer: str | None, actor: str) -> dict[str, int]:
    with removal_lock(archive, -1), archive.writing() as db:
        held = holdings_of(db, archive, patient_id, issuer)
        if running := [job.id for job in held.jobs if job.state == JobState.RUNNING]:
            raise InputError(f"Job {running[0]} is computing. Let it end, or cancel it, first.")
        jobs, keys = [job.id for job in held.jobs], [each.key for each in held.patients]
        uids, files = [each.uid for each in held.series], [file.id for file in held.files]
        entries = select(AuditEntry.number).where(AuditEntry.patient_key.in_(keys))
        drawn = [atlas.id for atlas in db.scalars(select(Atlas)) if atlas.drawing_id in {*files}]
        for statement in (
            delete(Remark).where(Remark.number.in_(entries)),
            delete(Delivery).where(Delivery.job_id.in_(jobs)),
            delete(Job).where(Job.id.in_(jobs)),
            delete(Atlas).where(Atlas.series_uid.in_(uids) | Atlas.id.in_(drawn)),
            delete(Fetch).where(Fetch.series_uid.in_(uids)),
            delete(Receipt).where(Receipt.series_uid.in_(uids)),
        ):
            db.execute(statement)
        remove_files(db, archive, held.files)
        for job in jobs:
            shutil.rmtree(archive.job_folder(job), ignore_errors=True)
        db.execute(delete(Series).where(Series.uid.in_(uids)))
        db.execute(delete(Patient).where(Patient.key.in_(keys)))
        audit.record(db, audit.ERASED, actor, keys=keys, **held.counts())
    if archive.engine.dialect.name == "sqlite":  # or the log would still hold the old pages
        with archive.engine.connect() as connection:
            connection.connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return held.counts()
