"""Find all that the archive holds of one patient, within the index and outside it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from agent.archive.audit import entry_in
from agent.archive.instances.cohort_lists import is_listed
from agent.archive.instances.filing import INCOMING, folder_of
from agent.archive.instances.series_key import uid_of
from agent.archive.result_folder import ResultFolder
from agent.archive.states import Status
from agent.archive.store import Archive
from agent.archive.tables import AuditEntry, Instance, Job, Patient, Series
from agent.common.disk import PARTIAL
from agent.dicom.files import read_header, text
from agent.maintenance.retention import files_of, users_of
from pipelines.contract import InputError

HEADER_BYTES = 2**20
ABANDONED_SECONDS = 3600


class NoSuchPatientError(InputError):
    pass


@dataclass(frozen=True)
class PatientData:
    """`strays` are files and folders that the index does not know."""

    patients: Sequence[Patient]
    series: Sequence[Series]
    files: Sequence[Instance]
    jobs: Sequence[Job]
    strays: Sequence[Path]

    def counts(self) -> dict[str, int]:
        files = len(self.files) + len(self.strays)
        return {"series": len(self.series), "files": files, "jobs": len(self.jobs)}


@dataclass(frozen=True)
class SoughtPatient:
    """`issuers` are those that count as this patient's, or None if any does."""

    patient_id: str
    issuers: set[str] | None
    names: frozenset[str] = frozenset()

    def is_meant(self, patient_id: str, issuer: str) -> bool:
        return patient_id == self.patient_id and (self.issuers is None or issuer in self.issuers)

    def is_in(self, path: Path) -> bool:
        if path.is_dir():
            return any(self.is_in(each) for each in path.iterdir())
        if identity := patient_in(path):
            return self.is_meant(*identity)
        # Its header is cut short or damaged, so the bytes have to tell.
        words = [word for word in (self.patient_id, *self.names) if word]
        encoded = {word.encode(code, "replace") for word in words for code in ("utf-8", "latin-1")}
        with suppress(OSError), path.open("rb") as file:
            head = file.read(HEADER_BYTES)
            return head[128:132] == b"DICM" and any(word in head for word in encoded)
        return False


def patient_in(path: Path) -> tuple[str, str] | None:
    """A file's PatientID and issuer. None unless its header can be read beyond those."""
    with suppress(Exception):  # pydicom has many errors for a file that ends early
        dataset = read_header(path).dataset
        if "StudyInstanceUID" in dataset:
            return text(dataset, "PatientID"), text(dataset, "IssuerOfPatientID")
    return None


def patient_data_of(
    db: Session,
    archive: Archive,
    patient_id: str,
    issuer: str | None,
    seen: PatientData | None = None,
) -> PatientData:
    """Planning systems often drop the issuer, so what has none counts as this patient's too.

    What was `seen` a moment ago spares a writer the long search among other patients' files.
    """
    patients = db.scalars(select(Patient).filter_by(patient_id=patient_id)).all()
    issuers = sorted({each.issuer for each in patients} - {""})
    if issuer is None and len(issuers) > 1:
        raise InputError(f"That ID has the issuers {', '.join(map(repr, issuers))}. Give --issuer.")
    meant: set[str] | None = None
    if issuer is not None:
        meant = {issuer}
        if issuers == [issuer]:
            meant.add("")
    patients = [each for each in patients if meant is None or each.issuer in meant]
    keys = [each.key for each in patients]
    series = db.scalars(select(Series).where(Series.patient_key.in_(keys))).all()
    sought = SoughtPatient(patient_id, meant, frozenset(each.patient_name for each in series))

    files = set(files_of(db, series))
    folders = (archive.folder / folder_of(each.uid) for each in series)
    found = {str(path.relative_to(archive.folder)) for each in folders for path in each.glob("*")}
    # A folder also holds the objects that borrowed its series' UID, which may be another's.
    uids = {uid_of(each.uid) for each in series}
    sharers = [key for key in db.scalars(select(Series.uid)) if uid_of(key) in uids]
    known = db.scalars(select(Instance.path).where(Instance.series_uid.in_(sharers)))
    strays = {archive.folder / path for path in found - set(known)}
    if seen:
        files |= set(db.scalars(select(Instance).where(Instance.id.in_(f.id for f in seen.files))))
        strays |= set(seen.strays)
    else:
        others = (file for file in refiled(db, keys) if file not in files)
        files |= {file for file in others if sought.is_in(archive.path_of(file))}
        strays |= set(strays_of(db, archive, sought))
    if not (patients or files or strays or is_listed(db, patient_id)):
        raise NoSuchPatientError(
            "The archive holds no patient with that ID. `contourd series` lists them."
        )
    jobs = set(db.scalars(select(Job).where(Job.patient_key.in_(keys))))
    touched = db.scalars(select(Series).where(Series.uid.in_({f.series_uid for f in files}))).all()
    ids = {file.id for file in files}
    jobs |= {
        job for job in users_of(db, touched, ids) if job.series in series or ids & job.input_ids
    }
    patients += former_identities(db, archive, series, jobs, keys)
    return PatientData(patients, series, list(files), list(jobs), list(strays))


def refiled(db: Session, keys: Sequence[str]) -> Sequence[Instance]:
    """Files that may have come as this patient's, in a series that is now another's."""
    entries = db.scalars(select(AuditEntry).where(AuditEntry.patient_key.in_(keys)))
    seen = {entry_in(row).series for row in entries} - {None}
    mixed = select(Series.uid).where(
        or_(Series.uid.in_(seen), Series.refiled, Series.status == Status.UNUSABLE)
    )
    query = select(Instance).where(~Instance.current | Instance.series_uid.in_(mixed))
    return db.scalars(query).all()


def former_identities(
    db: Session, archive: Archive, series: Sequence[Series], jobs: set[Job], keys: Sequence[str]
) -> list[Patient]:
    """Those under which these series came before a correction, and that have nothing else."""
    ids = {patient_in(archive.path_of(file)) for file in files_of(db, series) if not file.current}
    owners = {job.patient_key for job in jobs}
    others = select(Job.patient_key).where(Job.id.not_in([job.id for job in jobs]))
    bare = select(Patient).where(
        Patient.key.not_in(keys),
        Patient.key.not_in(select(Series.patient_key)),
        Patient.key.not_in(others),
    )
    return [p for p in db.scalars(bare) if p.key in owners or (p.patient_id, p.issuer) in ids]


def strays_of(db: Session, archive: Archive, sought: SoughtPatient) -> Iterator[Path]:
    """What a crash or a full disk left out of the index, whole or half written."""
    root = archive.folder
    known = set(db.scalars(select(Instance.path)))
    jobs = {archive.result_folder(job) for job in db.scalars(select(Job.id).where(~Job.removed))}
    for path in (
        *(path for path in root.glob("images/??/*/*") if str(path.relative_to(root)) not in known),
        *root.glob(f"{INCOMING}/*"),
        *(each.path for each in ResultFolder.all_in(root) if each not in jobs),
    ):
        with suppress(FileNotFoundError, PermissionError):  # it was put in place meanwhile
            if sought.is_in(path) or is_abandoned(path):
                yield path


def is_abandoned(path: Path) -> bool:
    """An old fragment that cannot be told to be someone else's."""
    is_old = time.time() - path.stat().st_mtime > ABANDONED_SECONDS
    files = path.rglob("*") if path.is_dir() else [path]
    return path.name.startswith(PARTIAL) and is_old and not any(map(patient_in, files))
