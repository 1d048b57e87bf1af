"""Enter a DICOM object in the archive."""

from __future__ import annotations

import hashlib
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.instances import incomplete_series, retrieved_series
from agent.archive.instances.batch_insert import PATIENT_KEYWORDS, SERIES_KEYWORDS, append
from agent.archive.instances.duplicates import (
    REFILED,
    Likeness,
    is_in_use,
    likeness,
    names_another,
    refile,
    retire,
)
from agent.archive.instances.series_key import SCANS, key_for, kind_of, uid_of
from agent.archive.instances.transfers import Arrival, count
from agent.archive.jobs.orders import STANDING
from agent.archive.states import Status
from agent.archive.store import Archive
from agent.archive.tables import Instance, MissingPart, Patient, Receipt, Series
from agent.common.clock import CLOCK
from agent.common.disk import Content, chunks_of, digest_of, place, size_of, staged, write_file
from agent.common.spelling import searchable
from agent.dicom.files import Header, text
from pipelines.models import checksum

INCOMING = "images/incoming"
LONGEST_PAUSE_SECONDS = 300  # what comes later is a new delivery
MOST_IN_PLACE = 500  # files in a commit, as a statement may have only so many parameters


@dataclass(frozen=True)
class Sender:
    """A peer over one association or, with no `peer`, a user's command."""

    peer: str | None
    association: str
    user: str | None = None

    @property
    def actor(self) -> str:
        return self.user or f"peer {self.peer}"

    @property
    def name(self) -> str:
        """After a crash only the actor is known."""
        return self.peer or self.actor.removeprefix("peer ")


IN_PLACE = Sender(None, "in place", "the command")


@dataclass(frozen=True)
class Filed:
    """An object as it lies in the data folder. `attributes` are those that the index has."""

    attributes: Mapping[str, str]
    path: str
    digest: str
    size: int
    content: Content

    @classmethod
    def of(cls, dataset: Dataset, content: Content, digest: str | None = None) -> Filed:
        attributes, digest = indexed_in(dataset), digest or digest_of(content)
        path = f"{folder_of(attributes['SeriesInstanceUID'])}/{digest[:32]}.dcm"
        return cls(attributes, path, digest, size_of(content), content)


def folder_of(series_uid: str) -> str:
    """Paths are made of hashes alone, so nothing that a sender writes can steer them."""
    name = hashlib.sha256(uid_of(series_uid).encode()).hexdigest()
    return f"images/{name[:2]}/{name[:32]}"


def store(archive: Archive, dataset: Dataset, content: Content, sender: Sender) -> Arrival:
    """Returns once the file and its index entry are both on disk."""
    with staged(archive.folder / INCOMING, chunks_of(content)) as partial:
        return store_staged(archive, dataset, partial, sender)


def store_staged(archive: Archive, dataset: Dataset, partial: Path, sender: Sender) -> Arrival:
    with partial.open("rb") as content:
        filed = Filed.of(dataset, content)
        place(partial, archive.folder / filed.path)
        return index(archive, filed, sender)


def index(archive: Archive, filed: Filed, sender: Sender) -> Arrival:
    arrival = enter(archive, filed.attributes, filed.path, filed.digest, sender, filed.size)
    keep_on_disk(archive, filed)
    return arrival


def index_together(archive: Archive, batch: Sequence[Filed], sender: Sender) -> bool:
    """One commit for new images that say the same. False, with nothing done, for any others."""
    files = {each.attributes["SOPInstanceUID"]: (each.path, each.digest) for each in batch}
    attributes, *others = ({**each.attributes, "SOPInstanceUID": ""} for each in batch)
    if len(files) < len(batch) or any(other != attributes for other in others):
        return False
    if not append(archive, attributes, sender.association, sum(each.size for each in batch), files):
        return False
    for filed in batch:
        keep_on_disk(archive, filed)
    return True


def keep_on_disk(archive: Archive, filed: Filed) -> None:
    if not (file := archive.folder / filed.path).exists():  # retention took its twin in between
        write_file(file, filed.content)


def indexed_in(dataset: Dataset) -> dict[str, str]:
    keywords = "SeriesInstanceUID", "SOPInstanceUID", *(SERIES_KEYWORDS | PATIENT_KEYWORDS).values()
    values = {keyword: text(dataset, keyword) for keyword in keywords}
    return values | {"Modality": kind_of(dataset)}


def index_in_place(archive: Archive, headers: Iterable[Header]) -> None:
    """Files that follow each other and say the same share a commit."""
    found = ((indexed_in(each.dataset), each.path.absolute()) for each in headers)
    for shared, alike in groupby(found, lambda each: each[0] | {"SOPInstanceUID": ""}):
        hashed = ((attributes, str(path), checksum(path)) for attributes, path in alike)
        enter(archive, *next(hashed), IN_PLACE, 0)  # `append` needs the series to be there
        while batch := list(islice(hashed, MOST_IN_PLACE)):
            files = {each["SOPInstanceUID"]: (path, digest) for each, path, digest in batch}
            if len(files) == len(batch) and append(archive, shared, IN_PLACE.association, 0, files):
                continue
            for attributes, path, digest in batch:
                enter(archive, attributes, path, digest, IN_PLACE, 0)


def enter(
    archive: Archive,
    attributes: Mapping[str, str],
    path: str,
    digest: str,
    sender: Sender,
    size: int,
) -> Arrival:
    if append(
        archive,
        attributes,
        sender.association,
        size,
        {attributes["SOPInstanceUID"]: (path, digest)},
    ):
        return Arrival.NEW
    compared: dict[str, Likeness] = {}
    while True:
        with archive.writing() as db:
            uid = key_for(db, attributes["SeriesInstanceUID"], attributes["Modality"])
            keys = {"series_uid": uid, "sop_uid": attributes["SOPInstanceUID"]}
            copies = db.scalars(select(Instance).filter_by(**keys)).all()
            used = next((copy for copy in copies if copy.current), None)
            this = next((copy for copy in copies if copy.digest == digest), None)
            if used is None or used.digest == digest or used.digest in compared:
                series = db.get(Series, uid) or new_series(uid)
                series.size += 0 if this else size
                this = this or Instance(**keys, digest=digest, path=path, received_at=time.time())
                alike = compared.get(used.digest, Likeness.NO_BETTER) if used else None
                return admit(db, series, attributes, this, used, alike, sender)
        compared[used.digest] = likeness(archive, used, path, digest, is_known=this is not None)


def new_series(uid: str) -> Series:
    return Series(uid=uid, changes=0, size=0, peers=[], verdicts=[])


def arrival_of(
    db: Session, series: Series, used: Instance | None, alike: Likeness | None
) -> Arrival:
    """A copy that only says more may mend a verdict, but is no reason to redo work."""
    if alike is Likeness.DIFFERENT:
        return Arrival.CHANGED
    if used is None or alike is Likeness.SOUNDER:
        return Arrival.NEW
    if alike is Likeness.FULLER and not is_in_use(db, series, used):
        return Arrival.NEW
    return Arrival.SAME


def admit(
    db: Session,
    series: Series,
    attributes: Mapping[str, str],
    this: Instance,
    used: Instance | None,
    alike: Likeness | None,
    sender: Sender,
) -> Arrival:
    arrival = arrival_of(db, series, used, alike)
    receipt = db.get(Receipt, (sender.association, series.uid))
    retrieved_series.note_arrival(db, series, sender.name, arrival, continues=receipt is not None)
    if arrival is not Arrival.SAME:
        is_known = series.patient is not None
        is_other = is_known and names_another(series, attributes)
        # Two identities among the new images of one transfer are a fault, and no correction.
        is_mixed = receipt and Arrival.NEW in receipt.counts and series.status == Status.ARRIVING
        if is_other:
            incomplete_series.withdraw_work_on(db, series, STANDING, REFILED)
        if is_other and not is_mixed:
            refile(db, series)
            arrival = Arrival.CHANGED
        elif used:
            retire(db, series, used)
        elif is_known and not receipt:
            note_pause(db, series)
        this.current, this.changed = True, arrival is Arrival.CHANGED
        describe(db, series, attributes)
        series.status = Status.ARRIVING
    elif attributes["AccessionNumber"] and not series.accession:
        # A PACS adds it to the scanner's copy.
        series.accession = attributes["AccessionNumber"]
        make_findable(series)
    if sender.peer and sender.peer not in series.peers:
        series.peers = [*series.peers, sender.peer]
    this.senders = sorted({*(this.senders or ()), sender.actor})
    # A resend is routed again too, since the rules may have changed. It opens no second job.
    series.last_arrival, series.unrouted = time.time(), True
    series.changes += 1
    db.add(series)
    db.flush()
    db.add(this)
    resumes = arrival is Arrival.SAME and used and incomplete_series.broke_off_after(db, used)
    count(db, sender.association, sender.actor, series, Arrival.RESUMED if resumes else arrival)
    return arrival


def note_pause(db: Session, series: Series) -> None:
    """The wait for the rest of a broken transfer says nothing of the sender's habits."""
    pause = CLOCK.age(series.last_arrival)
    was_short = db.scalars(select(MissingPart).filter_by(series_uid=series.uid)).first()
    if series.modality in SCANS and pause < LONGEST_PAUSE_SECONDS and not was_short:
        series.longest_pause = max(series.longest_pause, pause)


def describe(db: Session, series: Series, attributes: Mapping[str, str]) -> None:
    names = {column: attributes[keyword] for column, keyword in PATIENT_KEYWORDS.items()}
    known = series.patient
    if known is None or (known.patient_id, known.issuer) != tuple(names.values()):
        found = db.scalars(select(Patient).filter_by(**names)).first()
        series.patient = found or Patient(key=secrets.token_hex(8), **names)
    for column, keyword in SERIES_KEYWORDS.items():
        setattr(series, column, attributes[keyword])
    series.scan_date = series.study_date
    make_findable(series)


def make_findable(series: Series) -> None:
    others = series.patient.patient_id, series.accession, series.modality, series.description
    series.words = searchable(series.patient_name, *others)
