"""Remove old studies' images and results. Their rows stay, and with them volumes and verdicts."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import and_, delete, func, select, update
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.clinical.record import PatientRecord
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
from agent.config.node import Retention
from agent.dicom import reg
from agent.maintenance.training_cases import training_studies
from agent.maintenance.unmatched import unneeded_series

DAY_SECONDS = 86_400
YOUNGEST_SECONDS = 3600  # whatever the size, a study gets time to be joined by the rest of it
COURSE_DAYS = 90  # from planning to the last re-plan, with time to spare


@dataclass(frozen=True)
class Study:
    """With `unmatched`, just those series of it are meant. It `is_partial` if it has others."""

    patient_key: str
    uid: str
    size: int
    last_arrival: float
    taught_at: float | None = None  # the last arrival of any training case that rests on it
    unmatched: tuple[str, ...] = ()
    is_partial: bool = False


def removal_lock(archive: Archive, timeout: float) -> FileLock:
    """Whoever deletes files holds it, and so does a backup."""
    return FileLock(archive.folder / "removal.lock", timeout=timeout)


def apply_retention(archive: Archive, retention: Retention) -> None:
    if retention == Retention():
        return
    with suppress(Timeout), removal_lock(archive, 0):
        with archive.reading() as db:
            studies = expired(db, retention)
        for study in studies:
            with archive.writing() as db:
                if series := still_due(db, study):
                    remove_series(db, archive, series)
            end_removal(archive)


def still_due(db: Session, study: Study) -> list[Series]:
    """It may have come into use since it was chosen."""
    series = [each for each in series_of(db, study) if each.status != Status.REMOVED]
    if series and study.unmatched:
        spare = spare_unmatched(db, series[0].patient.patient_id) & set(study.unmatched)
        return [s for s in series if s.uid in spare and s.last_arrival <= study.last_arrival]
    return series if is_spare(db, study) and not has_new_lesson(db, study) else []


def expired(db: Session, retention: Retention) -> list[Study]:
    """What is past its time, and then as much as brings the images under `most_gb`.

    For space, unmatched series go first and then studies, each the oldest first. A study that
    other scans inherit from goes last.
    """
    choice = Choice(db, retention)
    choice.take_unmatched(for_space=False)
    choice.take_studies(for_space=False)
    choice.take_unmatched(for_space=True)
    choice.take_studies(for_space=True)
    choice.take_studies(for_space=True, is_last_resort=True)
    return choice.as_list()


class Choice:
    """What is to go, by patient key and study UID, and the bytes that are still in `excess`."""

    def __init__(self, db: Session, retention: Retention) -> None:
        self.db, self.retention = db, retention
        self.studies = {(each.patient_key, each.uid): each for each in stored_studies(db)}
        most_bytes = 1e9 * (retention.most_gb or float("inf"))
        self.excess = sum(each.size for each in self.studies.values()) - most_bytes
        self.whole: dict[tuple[str, str], Study] = {}
        self.unmatched: dict[tuple[str, str], list[Series]] = {}
        self.spare_by_patient: dict[str, set[str]] = {}

    def take_unmatched(self, for_space: bool) -> None:
        days = self.retention.unmatched_days
        if not (self.excess > 0 if for_space else days):
            return
        least_age = DAY_SECONDS * days if days and not for_space else YOUNGEST_SECONDS
        query = select(Series).filter_by(status=Status.NO_MATCH).order_by(Series.last_arrival)
        for series in self.db.scalars(query.where(Series.last_arrival < time.time() - least_age)):
            if for_space and self.excess <= 0:
                return
            key, patient_id = (series.patient_key, series.study_uid), series.patient.patient_id
            if key in self.whole or series in self.unmatched.get(key, ()):
                continue
            if patient_id not in self.spare_by_patient:
                self.spare_by_patient[patient_id] = spare_unmatched(self.db, patient_id)
            if series.uid in self.spare_by_patient[patient_id]:
                self.unmatched.setdefault(key, []).append(series)
                self.excess -= series.size

    def take_studies(self, for_space: bool, is_last_resort: bool = False) -> None:
        """A training case goes by `training_days` alone."""
        for key, study in self.studies.items():
            if study.taught_at is None:
                is_old = is_past(study.last_arrival, self.retention.days)
            elif not (is_old := is_past(study.taught_at, self.retention.training_days)):
                continue
            is_due = self.excess > 0 if for_space else is_old
            is_young = time.time() - study.last_arrival <= YOUNGEST_SECONDS
            if is_young or not is_due or key in self.whole or not is_spare(self.db, study):
                continue
            if is_last_resort or not is_inherited_from(self.db, study, self.retention):
                self.whole[key] = study
                self.excess -= study.size - sum(each.size for each in self.unmatched.get(key, ()))

    def as_list(self) -> list[Study]:
        """Each study once: unmatched series are left to their study if that goes too."""
        listed = []
        for key, series in self.unmatched.items():
            study, size = self.studies[key], sum(each.size for each in series)
            is_partial = size < study.size
            if not (is_partial and key in self.whole):
                part = replace(
                    study,
                    size=size,
                    last_arrival=max(each.last_arrival for each in series),
                    taught_at=None,
                    unmatched=tuple(each.uid for each in series),
                    is_partial=is_partial,
                )
                listed.append(part)
        done = {(each.patient_key, each.uid) for each in listed}
        return [*listed, *(study for key, study in self.whole.items() if key not in done)]


def stored_studies(db: Session) -> list[Study]:
    """The oldest first. A study is no older for having lost its latest unmatched series."""
    keys, latest = (Series.patient_key, Series.study_uid), func.max(Series.last_arrival)
    kept = func.count().filter(Series.status != Status.REMOVED)
    query = select(*keys, func.sum(Series.size), latest).group_by(*keys).having(kept > 0)
    rows, cases = db.execute(query.order_by(latest)).all(), training_studies(db)
    return [Study(key, uid, int(size), at, cases.get((key, uid))) for key, uid, size, at in rows]


def spare_unmatched(db: Session, patient_id: str) -> set[str]:
    if has_work_to_come(db, patient_id) or is_in_a_cohort(db, patient_id):
        return set()
    return unneeded_series(PatientRecord(db, patient_id))


def limits_in_words(db: Session, retention: Retention) -> list[str]:
    def kept(key: str, days: float | None) -> str:
        return f"for {days:g} days" if days else f"with no time limit, until retention.{key} is set"

    unmatched = "as long as their studies, until retention.unmatched_days is set"
    if retention.unmatched_days:
        unmatched = f"for {retention.unmatched_days:g} days"
    lines = [
        f"Training cases are kept {kept('training_days', retention.training_days)}. "
        f"Studies that hold one: {len(training_studies(db))}.",
        f"Other studies are kept {kept('days', retention.days)}.",
        f"Series that match no rule are kept {unmatched}.",
    ]
    if retention.most_gb:
        lines.append(
            f"Above {retention.most_gb:g} GB, those series are removed first, and then the oldest "
            "studies."
        )
    return lines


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
    later_scans = (job.series for job in jobs if job.series not in series and not job.removed)
    kept_since = now - DAY_SECONDS * (retention.days or COURSE_DAYS)
    if any(scan.last_arrival > kept_since for scan in later_scans):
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
    baselines = select(BaselineRecord.id).where(
        BaselineRecord.series_uid.in_(uids) | BaselineRecord.drawing_id.in_(files)
    )
    jobs = users_of(db, series, {file.id for file in files_of(db, series)})
    ids = [job.id for job in jobs]
    is_owed = Delivery.state.in_(OUTSTANDING) | and_(*AWAITING)
    owed = select(Delivery.id).where(Delivery.job_id.in_(ids), is_owed)
    if db.scalars(baselines).first() or db.scalars(owed).first():
        return False
    return not any(job.state in (*UNFINISHED, JobState.HELD) for job in jobs)


def has_work_to_come(db: Session, patient_id: str) -> bool:
    """Whether the patient's record or dose figures have yet to be brought up to date."""
    patients = select(Patient.key).filter_by(patient_id=patient_id)
    changed = patients.where(Patient.due_at.is_not(None) | Patient.outdated)
    due = select(Dose.id).where(Dose.due, Dose.patient_key.in_(patients))
    return bool(db.scalars(changed).first() or db.scalars(due).first())


def remove_series(db: Session, archive: Archive, series: Sequence[Series]) -> None:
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
