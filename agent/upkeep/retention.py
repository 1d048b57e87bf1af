"""Remove old studies' images and results. Their rows stay, and with them volumes and verdicts."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.doses import due_doses_of
from agent.archive.filing import folder_of
from agent.archive.index_checks import FILES_LOST, forget_loss
from agent.archive.states import OUTSTANDING, UNFINISHED, JobState, Status
from agent.archive.store import Archive
from agent.archive.tables import Atlas, Delivery, Fetch, Instance, Job, Review, Series, Shortfall
from agent.common.disk import PARTIAL
from agent.config.schema import Retention

DAY_SECONDS = 86_400
YOUNGEST_SECONDS = 3600  # whatever the size, a study gets time to be joined by the rest of it


@dataclass(frozen=True)
class Study:
    patient_key: str
    uid: str
    size: int
    last_arrival: float


def removal_lock(archive: Archive, timeout: float) -> FileLock:
    """Whoever deletes files holds it, and so does a backup."""
    return FileLock(archive.folder / "removal.lock", timeout=timeout)


def apply_retention(archive: Archive, retention: Retention) -> None:
    if not (retention.days or retention.most_gb):
        return
    with suppress(Timeout), removal_lock(archive, 0):
        with archive.reading() as db:
            studies = expired(db, retention)
        for study in studies:
            with archive.writing() as db:
                if is_spare(db, study):  # it may have come into use meanwhile
                    remove_study(db, archive, study)
            end_removal(archive)


def expired(db: Session, retention: Retention) -> list[Study]:
    """The oldest first."""
    keys, latest = (Series.patient_key, Series.study_uid), func.max(Series.last_arrival)
    query = select(*keys, func.sum(Series.size), latest).where(Series.status != Status.REMOVED)
    rows = db.execute(query.group_by(*keys).order_by(latest))
    studies = [Study(patient, uid, int(size), at) for patient, uid, size, at in rows]
    excess = sum(study.size for study in studies) - 1e9 * (retention.most_gb or float("inf"))
    chosen = []
    for study in studies:
        age = time.time() - study.last_arrival
        is_old = age > DAY_SECONDS * (retention.days or float("inf"))
        if age > YOUNGEST_SECONDS and (is_old or excess > 0) and is_spare(db, study):
            chosen.append(study)
            excess -= study.size
    return chosen


def series_of(db: Session, study: Study) -> Sequence[Series]:
    return db.scalars(
        select(Series).filter_by(patient_key=study.patient_key, study_uid=study.uid)
    ).all()


def files_of(db: Session, series: Iterable[Series]) -> Sequence[Instance]:
    uids = [each.uid for each in series]
    return db.scalars(select(Instance).where(Instance.series_uid.in_(uids))).all()


def users_of(db: Session, series: Sequence[Series], ids: set[int]) -> list[Job]:
    """The jobs on these series, and the patient's others that read one of these files."""
    uids, patients = {each.uid for each in series}, {each.patient_key for each in series}
    near = select(Job).where(Job.patient_key.in_(patients) | Job.series_uid.in_(uids))
    return [job for job in db.scalars(near) if job.series_uid in uids or ids & job.input_ids]


def is_spare(db: Session, study: Study) -> bool:
    """Not if it holds a baseline or a training case, or if work on it is held or not yet done."""
    series = series_of(db, study)
    if not series or any(
        each.unrouted or each.last_arrival > study.last_arrival for each in series
    ):
        return False
    if db.scalars(due_doses_of(series[0].patient.patient_id)).first():
        return False
    uids = [each.uid for each in series]
    files = select(Instance.id).where(Instance.series_uid.in_(uids))
    atlases = select(Atlas.id).where(Atlas.series_uid.in_(uids) | Atlas.drawing_id.in_(files))
    lessons = select(Job.id).join(Review).where(Review.teaches)
    lessons = lessons.where(Job.series_uid.in_(uids) | Review.drawing_id.in_(files))
    if db.scalars(atlases).first() or db.scalars(lessons).first():
        return False
    jobs = users_of(db, series, {file.id for file in files_of(db, series)})
    unsent = select(Delivery.id).where(
        Delivery.job_id.in_([job.id for job in jobs]), Delivery.state.in_(OUTSTANDING)
    )
    return not db.scalars(unsent).first() and not any(
        job.state in (*UNFINISHED, JobState.HELD) or job.is_training_case for job in jobs
    )


def remove_study(db: Session, archive: Archive, study: Study) -> None:
    series = [each for each in series_of(db, study) if each.status != Status.REMOVED]
    files = files_of(db, series)
    ids = {file.id for file in files}
    for job in users_of(db, series, ids):
        job.inputs = {name: [i for i in used if i not in ids] for name, used in job.inputs.items()}
        job.removed = True
        shutil.rmtree(archive.job_folder(job.id), ignore_errors=True)
    for each in series:
        each.status, each.size, each.due_at = Status.REMOVED, 0, None
        db.execute(delete(Fetch).filter_by(series_uid=each.uid))
        db.execute(delete(Shortfall).filter_by(series_uid=each.uid))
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
