"""Remove old studies' images and results. Their rows stay, and with them volumes and verdicts."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import and_, delete, func, select, update
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.instances.cohort_lists import is_in_a_cohort
from agent.archive.instances.filing import folder_of
from agent.archive.jobs.storage_commitment import AWAITING
from agent.archive.patients import keys_for_patient_id
from agent.archive.startup_checks import FILES_LOST, forget_loss
from agent.archive.states import OUTSTANDING, UNFINISHED, JobState, Status
from agent.archive.store import Archive
from agent.archive.tables import (
    BaselineRecord,
    Delivery,
    Dose,
    Fetch,
    Instance,
    Job,
    MissingPart,
    Patient,
    Review,
    Series,
)
from agent.common.disk import PARTIAL
from agent.config.schema import Retention
from agent.dicom import reg
from agent.maintenance.training_cases import training_studies

DAY_SECONDS = 86_400
YOUNGEST_SECONDS = 3600  # whatever the size, a study gets time to be joined by the rest of it
COURSE_DAYS = 90  # from planning to the last re-plan, with time to spare


@dataclass(frozen=True)
class Study:
    patient_key: str
    uid: str
    size: int
    last_arrival: float
    taught_at: float | None = None  # the last arrival of any training case that rests on it


def removal_lock(archive: Archive, timeout: float) -> FileLock:
    """Whoever deletes files holds it, and so does a backup."""
    return FileLock(archive.folder / "removal.lock", timeout=timeout)


def apply_retention(archive: Archive, retention: Retention) -> None:
    if not (retention.days or retention.most_gb or retention.training_days):
        return
    with suppress(Timeout), removal_lock(archive, 0):
        with archive.reading() as db:
            studies = expired(db, retention)
        for study in studies:
            with archive.writing() as db:
                # It may have come into use meanwhile.
                if is_spare(db, study) and not has_new_lesson(db, study):
                    remove_study(db, archive, study)
            end_removal(archive)


def expired(db: Session, retention: Retention) -> list[Study]:
    """The oldest first. One that other scans inherit from goes only if space is still short.

    A training case goes by `training_days` alone.
    """
    keys, latest = (Series.patient_key, Series.study_uid), func.max(Series.last_arrival)
    query = select(*keys, func.sum(Series.size), latest).where(Series.status != Status.REMOVED)
    rows, cases = db.execute(query.group_by(*keys).order_by(latest)).all(), training_studies(db)
    studies = [Study(key, uid, int(size), at, cases.get((key, uid))) for key, uid, size, at in rows]
    excess = sum(study.size for study in studies) - 1e9 * (retention.most_gb or float("inf"))
    chosen: dict[Study, None] = {}
    for is_last_resort, study in product((False, True), studies):
        age = time.time() - study.last_arrival
        if study.taught_at is None:
            is_old = is_past(study.last_arrival, retention.days)
        elif not (is_old := is_past(study.taught_at, retention.training_days)):
            continue
        is_due = age > YOUNGEST_SECONDS and (excess > 0 or (is_old and not is_last_resort))
        if not is_due or study in chosen or not is_spare(db, study):
            continue
        if is_last_resort or not is_inherited_from(db, study, retention):
            chosen[study] = None
            excess -= study.size
    return list(chosen)


def limits_in_words(db: Session, retention: Retention) -> list[str]:
    def kept(key: str, days: float | None) -> str:
        return f"for {days:g} days" if days else f"with no time limit, until retention.{key} is set"

    size = f" The oldest go past {retention.most_gb:g} GB." if retention.most_gb else ""
    return [
        f"Training cases are kept {kept('training_days', retention.training_days)}. "
        f"Studies that hold one: {len(training_studies(db))}.",
        f"Other studies are kept {kept('days', retention.days)}.{size}",
    ]


def is_past(moment: float, days: float | None) -> bool:
    return bool(days and time.time() - moment > DAY_SECONDS * days)


def has_new_lesson(db: Session, study: Study) -> bool:
    patient_id = db.get_one(Patient, study.patient_key).patient_id
    cases = training_studies(db, Job.patient_key.in_(keys_for_patient_id(patient_id)))
    return cases.get((study.patient_key, study.uid), 0) > (study.taught_at or 0)


def is_inherited_from(db: Session, study: Study, retention: Retention) -> bool:
    """While a course of treatment may bring another scan, or a newer scan's result rests on it."""
    series, now = series_of(db, study), time.time()
    jobs = users_of(db, series, {file.id for file in files_of(db, series)})
    heirs = (job.series for job in jobs if job.series not in series and not job.removed)
    kept_since = now - DAY_SECONDS * (retention.days or COURSE_DAYS)
    if any(heir.last_arrival > kept_since for heir in heirs):
        return True
    recent = select(Series).where(
        Series.patient_key.in_(keys_for_patient_id(series[0].patient.patient_id)),
        Series.status != Status.REMOVED,
        Series.last_arrival > now - DAY_SECONDS * COURSE_DAYS,
    )
    serves = any(each.modality in ("CT", reg.MODALITY) or each.is_planning_set for each in series)
    return serves and any(each.is_planning_set for each in db.scalars(recent))


def series_of(db: Session, study: Study) -> Sequence[Series]:
    return db.scalars(
        select(Series).filter_by(patient_key=study.patient_key, study_uid=study.uid)
    ).all()


def files_of(db: Session, series: Iterable[Series]) -> Sequence[Instance]:
    uids = [each.uid for each in series]
    return db.scalars(select(Instance).where(Instance.series_uid.in_(uids))).all()


def users_of(db: Session, series: Sequence[Series], ids: set[int]) -> list[Job]:
    """The jobs on these series, and the patient's others that read one of these files."""
    uids, named = {each.uid for each in series}, {each.patient.patient_id for each in series}
    patients = select(Patient.key).where(Patient.patient_id.in_(named))  # a set may lack the issuer
    near = select(Job).where(Job.patient_key.in_(patients) | Job.series_uid.in_(uids))
    return [job for job in db.scalars(near) if job.series_uid in uids or ids & job.input_ids]


def is_spare(db: Session, study: Study) -> bool:
    """Not if it holds a baseline, or if work on it is held, not yet done or not yet confirmed."""
    series = series_of(db, study)
    if not series or any(
        each.unrouted or each.last_arrival > study.last_arrival for each in series
    ):
        return False
    patient_id = series[0].patient.patient_id
    if has_work_to_come(db, patient_id) or is_in_a_cohort(db, patient_id):
        return False
    uids = [each.uid for each in series]
    files = select(Instance.id).where(Instance.series_uid.in_(uids))
    atlases = select(BaselineRecord.id).where(
        BaselineRecord.series_uid.in_(uids) | BaselineRecord.drawing_id.in_(files)
    )
    jobs = users_of(db, series, {file.id for file in files_of(db, series)})
    ids = [job.id for job in jobs]
    is_owed = Delivery.state.in_(OUTSTANDING) | and_(*AWAITING)
    owed = select(Delivery.id).where(Delivery.job_id.in_(ids), is_owed)
    if db.scalars(atlases).first() or db.scalars(owed).first():
        return False
    return not any(job.state in (*UNFINISHED, JobState.HELD) for job in jobs)


def has_work_to_come(db: Session, patient_id: str) -> bool:
    """Whether the patient's record or dose figures have yet to be brought up to date."""
    patients = select(Patient.key).filter_by(patient_id=patient_id)
    changed = patients.where(Patient.due_at.is_not(None) | Patient.outdated)
    due = select(Dose.id).where(Dose.due, Dose.patient_key.in_(patients))
    return bool(db.scalars(changed).first() or db.scalars(due).first())


def remove_study(db: Session, archive: Archive, study: Study) -> None:
    series = [each for each in series_of(db, study) if each.status != Status.REMOVED]
    files = files_of(db, series)
    ids = {file.id for file in files}
    for job in users_of(db, series, ids):
        job.inputs = {
            name: used if ids.isdisjoint(used) else [] for name, used in job.inputs.items()
        }
        job.removed = True
        db.execute(update(Review).filter_by(job_id=job.id).values(teaches=False))
        shutil.rmtree(archive.result_folder(job.id).path, ignore_errors=True)
    for each in series:
        each.status, each.size, each.due_at = Status.REMOVED, 0, None
        db.execute(delete(Fetch).filter_by(series_uid=each.uid))
        db.execute(delete(MissingPart).filter_by(series_uid=each.uid))
        count = sum(file.series_uid == each.uid for file in files)
        audit.record(db, audit.EXPIRED, audit.NODE, each, objects=count)
    for each in series:  # what a crash left half written
        for partial in (archive.folder / folder_of(each.uid)).glob(f"{PARTIAL}*"):
            with suppress(FileNotFoundError):
                if time.time() - partial.stat().st_mtime > YOUNGEST_SECONDS:
                    partial.unlink()
    remove_files(db, archive, files)


def remove_files(db: Session, archive: Archive, files: Sequence[Instance]) -> None:
    """Within the transaction, so that a crash leaves rows that the next run removes."""
    for file in files:
        db.delete(file)
    db.flush()
    with suppress(OSError):  # a full disk is when files have to go
        (archive.folder / FILES_LOST).touch()  # they may be the last, and the node must still start
    for file in files:
        archive.path_of(file).unlink(missing_ok=True)
    for folder in {archive.path_of(file).parent for file in files}:
        with suppress(OSError):  # it may hold other files
            folder.rmdir()


def end_removal(archive: Archive) -> None:
    """Once the transaction of `remove_files` is committed."""
    with archive.engine.connect() as db:
        forget_loss(db, archive.folder)


def remove(path: Path) -> None:
    """A file or a folder, if it is still there."""
    with suppress(FileNotFoundError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
