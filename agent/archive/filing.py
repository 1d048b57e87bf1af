"""Enter a DICOM object in the archive."""

from __future__ import annotations

import hashlib
import secrets
import time
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from agent import audit
from agent.archive.disk import write_file
from agent.archive.store import Archive
from agent.archive.tables import Instance, Patient, Receipt, Series, Status
from agent.dicom.copies import contradicts, says_more
from agent.dicom.files import Header, read, read_header, text
from agent.jobs.orders import withdraw_users_of
from pipelines.contract import InputError
from pipelines.models import checksum

REPLACED = "One of its inputs was sent again with other content."


class Arrival(StrEnum):
    NEW = "new"
    SAME = "already held"
    CHANGED = "changed"


@dataclass(frozen=True)
class Sender:
    """A peer over one association or, with no `peer`, a user's command."""

    peer: str | None
    association: str
    user: str | None = None

    @property
    def actor(self) -> str:
        return self.user or f"peer {self.peer}"


def store(archive: Archive, dataset: Dataset, content: bytes, sender: Sender) -> Arrival:
    """Returns once the file and its index entry are both on disk."""
    digest = hashlib.sha256(content).hexdigest()
    # Paths are made of hashes alone, so nothing that a sender writes can steer them.
    series = hashlib.sha256(text(dataset, "SeriesInstanceUID").encode()).hexdigest()
    path = Path("images", series[:2], series[:32], f"{digest[:32]}.dcm")
    write_file(archive.folder / path, content)
    arrival = enter(archive, dataset, path, digest, sender, len(content))
    if not (archive.folder / path).exists():  # retention took its twin away in between
        write_file(archive.folder / path, content)
    return arrival


def index_in_place(archive: Archive, header: Header) -> Arrival:
    return enter(archive, header.dataset, header.path.absolute(), checksum(header.path), None, 0)


def enter(
    archive: Archive, dataset: Dataset, path: Path, digest: str, sender: Sender | None, size: int
) -> Arrival:
    keys = {
        "series_uid": text(dataset, "SeriesInstanceUID"),
        "sop_uid": text(dataset, "SOPInstanceUID"),
    }
    with archive.writing() as db:
        copies = db.scalars(select(Instance).filter_by(**keys)).all()
        this = next((copy for copy in copies if copy.digest == digest), None)
        this = this or Instance(**keys, digest=digest, path=str(path), received_at=time.time())
        used = next((copy for copy in copies if copy.current), None)
        uid = keys["series_uid"]
        series = db.get(Series, uid) or Series(uid=uid, changes=0, size=0, peers=[], verdicts=[])
        arrival = Arrival.NEW if used is None else compare(archive, used, this, series)
        if arrival is not Arrival.SAME:
            this.current, this.changed = True, arrival is Arrival.CHANGED
            if used:
                used.current = False
                withdraw_users_of(db, series.patient_key, used.id, REPLACED)
            describe(db, series, dataset)
            series.status = Status.ARRIVING
        if sender and sender.peer and sender.peer not in series.peers:
            series.peers = [*series.peers, sender.peer]
        # A resend is routed again too, since the rules may have changed. It opens no second job.
        series.last_arrival, series.unrouted = time.time(), True
        series.changes += 1
        series.size += 0 if this in copies else size
        db.add(series)
        db.flush()
        db.add(this)
        if sender:
            count(db, sender, series.uid, arrival)
    return arrival


def compare(archive: Archive, used: Instance, this: Instance, series: Series) -> Arrival:
    old, new = archive.path_of(used), archive.path_of(this)
    if used is this or is_damaged(new):
        return Arrival.SAME
    if is_damaged(old):
        return Arrival.NEW
    earlier, later = read(old), read(new)
    if contradicts(earlier, later):
        return Arrival.CHANGED
    led_to_nothing = not any(verdict["job"] for verdict in series.verdicts)
    return Arrival.NEW if led_to_nothing and says_more(earlier, later) else Arrival.SAME


def is_damaged(path: Path) -> bool:
    try:
        return read_header(path).damage is not None
    except (InputError, FileNotFoundError):
        return True


def describe(db: Session, series: Series, dataset: Dataset) -> None:
    names = {"patient_id": text(dataset, "PatientID"), "issuer": text(dataset, "IssuerOfPatientID")}
    known = series.patient
    if known is None or (known.patient_id, known.issuer) != tuple(names.values()):
        found = db.scalars(select(Patient).filter_by(**names)).first()
        series.patient = found or Patient(key=secrets.token_hex(8), **names)
    series.study_uid = text(dataset, "StudyInstanceUID")
    series.study_date = text(dataset, "StudyDate")
    series.frame_uid = text(dataset, "FrameOfReferenceUID")
    series.modality = text(dataset, "Modality")
    series.description = text(dataset, "SeriesDescription")
    series.patient_name = text(dataset, "PatientName")
    series.birth_date = text(dataset, "PatientBirthDate")


def count(db: Session, sender: Sender, series_uid: str, arrival: Arrival) -> None:
    key = {"association": sender.association, "series_uid": series_uid}
    receipt = db.get(Receipt, key) or Receipt(**key, actor=sender.actor, counts={})
    receipt.counts = receipt.counts | {arrival: receipt.counts.get(arrival, 0) + 1}
    db.add(receipt)


def close_receipts(archive: Archive, association: str | None = None) -> None:
    """Audit what an association stored, or what any that a crash cut short did."""
    query = select(Receipt).filter_by(**({"association": association} if association else {}))
    with archive.writing() as db:
        for receipt in db.scalars(query).all():
            event = audit.RECEIVED_AGAIN
            if Arrival.CHANGED in receipt.counts:
                event = audit.RECEIVED_CHANGED
            elif Arrival.NEW in receipt.counts:
                event = audit.RECEIVED
            series = db.get_one(Series, receipt.series_uid)
            audit.record(db, event, receipt.actor, series, objects=receipt.counts)
            db.delete(receipt)
