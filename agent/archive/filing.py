"""Enter a DICOM object in the archive."""

from __future__ import annotations

import hashlib
import secrets
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import structlog
from pydicom import Dataset
from sqlalchemy import delete, select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from agent import audit
from agent.archive.appending import PATIENT_KEYWORDS, SERIES_KEYWORDS, append
from agent.archive.disk import write_file
from agent.archive.store import Archive
from agent.archive.tables import Instance, Patient, Receipt, Review, Series, Status
from agent.dicom.copies import contradicts, says_more
from agent.dicom.files import Header, read, read_header, text
from agent.jobs.orders import withdraw_users_of
from pipelines.contract import InputError
from pipelines.models import checksum

log = structlog.get_logger()
INCOMING = "images/incoming"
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


IN_PLACE = Sender(None, "in place", "the command")


@dataclass(frozen=True)
class Filed:
    """An object as it lies in the data folder. `said` is what the index wants of its header."""

    said: Mapping[str, str]
    path: str
    digest: str
    content: bytes

    @classmethod
    def of(cls, dataset: Dataset, content: bytes) -> Filed:
        digest, said = hashlib.sha256(content).hexdigest(), indexed_in(dataset)
        return cls(
            said, f"{folder_of(said['SeriesInstanceUID'])}/{digest[:32]}.dcm", digest, content
        )


def folder_of(series_uid: str) -> str:
    """Paths are made of hashes alone, so nothing that a sender writes can steer them."""
    name = hashlib.sha256(series_uid.encode()).hexdigest()
    return f"images/{name[:2]}/{name[:32]}"


def store(archive: Archive, dataset: Dataset, content: bytes, sender: Sender) -> Arrival:
    """Returns once the file and its index entry are both on disk."""
    filed = Filed.of(dataset, content)
    write_file(archive.folder / filed.path, content)
    return index(archive, filed, sender)


def index(archive: Archive, filed: Filed, sender: Sender) -> Arrival:
    arrival = enter(archive, filed.said, filed.path, filed.digest, sender, len(filed.content))
    keep_on_disk(archive, filed)
    return arrival


def index_together(archive: Archive, batch: Sequence[Filed], sender: Sender) -> bool:
    """One commit for new images that say the same. False, with nothing done, for any others."""
    files = {each.said["SOPInstanceUID"]: (each.path, each.digest) for each in batch}
    said, *others = ({**each.said, "SOPInstanceUID": ""} for each in batch)
    if len(files) < len(batch) or any(other != said for other in others):
        return False
    if not append(archive, said, sender.association, sum(len(f.content) for f in batch), files):
        return False
    for filed in batch:
        keep_on_disk(archive, filed)
    return True


def keep_on_disk(archive: Archive, filed: Filed) -> None:
    if not (file := archive.folder / filed.path).exists():  # retention took its twin in between
        write_file(file, filed.content)


def recover(archive: Archive) -> None:
    """Index and audit what the associations that a crash cut short had stored."""
    shutil.rmtree(archive.folder / INCOMING, ignore_errors=True)
    with archive.reading() as db:
        receipts = db.scalars(select(Receipt)).all()
    for receipt in receipts:
        with archive.reading() as db:
            known = set(db.scalars(select(Instance.path).filter_by(series_uid=receipt.series_uid)))
        for file in sorted((archive.folder / folder_of(receipt.series_uid)).glob("*.dcm")):
            if str(file.relative_to(archive.folder)) not in known:
                take_up(archive, file, Sender(None, receipt.association, receipt.actor))
    close_receipts(archive)


def take_up(archive: Archive, file: Path, sender: Sender) -> None:
    try:
        index(archive, Filed.of(read(content := file.read_bytes()), content), sender)
    except OperationalError:
        raise  # the index itself is out of order, so the receipt must stay
    except Exception:  # one file must not keep the node from starting
        log.exception("cannot index", file=str(file))


def indexed_in(dataset: Dataset) -> dict[str, str]:
    keywords = "SeriesInstanceUID", "SOPInstanceUID", *(SERIES_KEYWORDS | PATIENT_KEYWORDS).values()
    return {keyword: text(dataset, keyword) for keyword in keywords}


def index_in_place(archive: Archive, header: Header) -> None:
    path = header.path.absolute()
    enter(archive, indexed_in(header.dataset), str(path), checksum(path), IN_PLACE, 0)


def enter(
    archive: Archive, said: Mapping[str, str], path: str, digest: str, sender: Sender, size: int
) -> Arrival:
    if append(archive, said, sender.association, size, {said["SOPInstanceUID"]: (path, digest)}):
        return Arrival.NEW
    keys = {"series_uid": said["SeriesInstanceUID"], "sop_uid": said["SOPInstanceUID"]}
    with archive.writing() as db:
        copies = db.scalars(select(Instance).filter_by(**keys)).all()
        this = next((copy for copy in copies if copy.digest == digest), None)
        this = this or Instance(**keys, digest=digest, path=path, received_at=time.time())
        used = next((copy for copy in copies if copy.current), None)
        uid = keys["series_uid"]
        series = db.get(Series, uid) or Series(uid=uid, changes=0, size=0, peers=[], verdicts=[])
        arrival = Arrival.NEW if used is None else compare(archive, used, this, series)
        if arrival is not Arrival.SAME:
            this.current, this.changed = True, arrival is Arrival.CHANGED
            if used:
                used.current = False
                withdraw_users_of(db, series.patient_key, used.id, REPLACED)
                db.execute(delete(Review).filter_by(drawing_id=used.id))
            describe(db, series, said)
            series.status = Status.ARRIVING
        if sender.peer and sender.peer not in series.peers:
            series.peers = [*series.peers, sender.peer]
        # A resend is routed again too, since the rules may have changed. It opens no second job.
        series.last_arrival, series.unrouted = time.time(), True
        series.changes += 1
        series.size += 0 if this in copies else size
        db.add(series)
        db.flush()
        db.add(this)
        count(db, sender, series.uid, arrival)
    return arrival


def compare(archive: Archive, used: Instance, this: Instance, series: Series) -> Arrival:
    old, new = archive.path_of(used), archive.path_of(this)
    if used is this or is_damaged(new):
        return Arrival.SAME
    if is_damaged(old):
        return Arrival.NEW
    earlier, later = read(old), read(new)
    try:
        if contradicts(earlier, later):
            return Arrival.CHANGED
        is_fuller = says_more(earlier, later)
    except Exception:  # noqa: BLE001  (a value that pydicom cannot parse must not block the index)
        return Arrival.CHANGED
    led_to_nothing = not any(verdict["job"] for verdict in series.verdicts)
    return Arrival.NEW if led_to_nothing and is_fuller else Arrival.SAME


def is_damaged(path: Path) -> bool:
    try:
        return read_header(path).damage is not None
    except (InputError, OSError):
        return True


def describe(db: Session, series: Series, said: Mapping[str, str]) -> None:
    names = {column: said[keyword] for column, keyword in PATIENT_KEYWORDS.items()}
    known = series.patient
    if known is None or (known.patient_id, known.issuer) != tuple(names.values()):
        found = db.scalars(select(Patient).filter_by(**names)).first()
        series.patient = found or Patient(key=secrets.token_hex(8), **names)
    for column, keyword in SERIES_KEYWORDS.items():
        setattr(series, column, said[keyword])


def count(db: Session, sender: Sender, series_uid: str, arrival: Arrival) -> None:
    key = {"association": sender.association, "series_uid": series_uid}
    receipt = db.get(Receipt, key) or Receipt(**key, actor=sender.actor, counts={})
    receipt.counts = receipt.counts | {arrival: receipt.counts.get(arrival, 0) + 1}
    db.add(receipt)


def close_receipts(archive: Archive, association: str | None = None) -> None:
    """Audit what one association stored, or what all did."""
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
