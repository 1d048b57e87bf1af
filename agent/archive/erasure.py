"""Erase one patient. The audit trail keeps its entries, under a key that now names nobody."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from agent import audit
from agent.archive.filing import folder_of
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
    strays: Sequence[Path]

    def counts(self) -> dict[str, int]:
        files = len(self.files) + len(self.strays)
        return {"series": len(self.series), "files": files, "jobs": len(self.jobs)}


def holdings_of(db: Session, archive: Archive, patient_id: str, issuer: str | None) -> Holdings:
    """Planning systems often drop the issuer, so what has none counts as this patient's too."""
    patients = db.scalars(select(Patient).filter_by(patient_id=patient_id)).all()
    issuers = sorted({each.issuer for each in patients} - {""})
    if issuer is None and len(issuers) > 1:
        raise InputError(f"That ID has the issuers {', '.join(map(repr, issuers))}. Give --issuer.")

    def is_meant(its_id: str | None, its_issuer: str) -> bool:
        could_be = issuer in (None, its_issuer) or (not its_issuer and issuers == [issuer])
        return its_id == patient_id and could_be

    patients = [each for each in patients if is_meant(each.patient_id, each.issuer)]
    keys = [each.key for each in patients]
    series = db.scalars(select(Series).where(Series.patient_key.in_(keys))).all()
    # Those of a series that was since sent again as another patient's.
    replaced = db.scalars(select(Instance).filter_by(current=False))
    files = {*files_of(db, series), *(f for f in replaced if is_meant(*whose(archive.path_of(f))))}
    strays = [path for path in unindexed(db, archive, series) if is_meant(*whose(path))]
    if not patients and not strays:
        raise InputError("The archive holds no patient with that ID. `contourd series` lists them.")
    jobs = {*db.scalars(select(Job).where(Job.patient_key.in_(keys)))}
    touched = db.scalars(select(Series).where(Series.uid.in_({f.series_uid for f in files}))).all()
    ids = {file.id for file in files}
    jobs |= {
        job for job in users_of(db, touched, ids) if job.series in series or ids & job.input_ids
    }
    return Holdings(patients, series, list(files), list(jobs), strays)


def unindexed(db: Session, archive: Archive, series: Sequence[Series]) -> list[Path]:
    """What a crash or a full disk left out of the index: in these series, or in no known one."""
    others = set(db.scalars(select(Series.uid))) - {each.uid for each in series}
    folders = {*archive.folder.glob("images/??/*")} - {
        archive.folder / folder_of(u) for u in others
    }
    known = {archive.path_of(file) for file in files_of(db, series)}
    return [path for folder in folders for path in folder.glob("*.dcm") if path not in known]


def whose(path: Path) -> tuple[str | None, str]:
    try:
        dataset = read_header(path).dataset
    except (InputError, OSError):
        return None, ""
    return text(dataset, "PatientID"), text(dataset, "IssuerOfPatientID")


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
        for path in held.strays:
            path.unlink(missing_ok=True)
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
