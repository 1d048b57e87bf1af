"""Query a PACS with C-FIND, and retrieve from it with C-GET or C-MOVE; by study root."""

from __future__ import annotations

import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from pydicom import Dataset, uid
from pynetdicom import build_context, build_role, evt
from pynetdicom.association import Association
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from agent.archive import shortfalls
from agent.archive.filing import Sender
from agent.archive.store import Archive, route_again
from agent.archive.tables import Patient, Series, Shortfall
from agent.config.schema import Config
from agent.dicom.files import syntaxes_for, text
from agent.dicom.result_header import item
from agent.dimse.scu import Caller, UnreachableError, contexts_for
from agent.intake.receiving import Visit
from pipelines.contract import InputError

FIND, MOVE, GET = (uid.UID(f"1.2.840.10008.5.1.4.1.2.2.{verb}") for verb in (1, 2, 3))
CLASSES = (
    *(uid.MRImageStorage, uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage),
    *(uid.RTStructureSetStorage, uid.SegmentationStorage, uid.UID("1.2.840.10008.5.1.4.1.1.66.7")),
)
CT_CLASSES = (
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
)
PENDING = (0xFF00, 0xFF01)
UNKNOWN_DESTINATION, SOME_TROUBLE = 0xA801, 0xB000
MOST_MATCHES = 1000
RETRIEVE_SECONDS = 600  # a PACS may be silent until a whole series has moved
UNFETCHED = "Its retrieval from the PACS has not been completed."
ONE_UID = re.compile(r"[0-9.]{1,64}")


@dataclass(frozen=True)
class Entry:
    """A series in the PACS."""

    uid: str
    modality: str
    study: str
    day: str


class Pacs:
    def __init__(self, archive: Archive, config: Config, name: str) -> None:
        self.archive, self.config, self.name = archive, config, name
        self.peer, self.caller = config.peers[name], Caller.of(config)

    def series_of(self, patient: Patient) -> list[Entry]:
        if not patient.patient_id or re.search(r"[*?\\]", patient.patient_id):
            raise InputError("The PatientID is empty, or a query would take it for a pattern.")
        asked = item(QueryRetrieveLevel="STUDY", PatientID=patient.patient_id, StudyDate="")
        asked.update(item(IssuerOfPatientID="", StudyInstanceUID=""))
        if not patient.patient_id.isascii():
            asked.SpecificCharacterSet = "ISO_IR 192"
        entries = []
        with self.caller.connect(self.peer, contexts_for([FIND])) as association:
            for study in [each for each in self.find(association, asked) if is_of(each, patient)]:
                key, day = text(study, "StudyInstanceUID"), text(study, "StudyDate")
                if ONE_UID.fullmatch(key):
                    within = item(QueryRetrieveLevel="SERIES", StudyInstanceUID=key, Modality="")
                    within.SeriesInstanceUID = ""
                    entries += [
                        Entry(text(each, "SeriesInstanceUID"), text(each, "Modality"), key, day)
                        for each in self.find(association, within)
                    ]
        return [entry for entry in entries if ONE_UID.fullmatch(entry.uid)]

    def find(self, association: Association, asked: Dataset) -> list[Dataset]:
        self.require(association, FIND)
        found = []
        for match in self.answers(association.send_c_find(asked, FIND)):
            found.append(match)
            if len(found) > MOST_MATCHES:
                association.abort()
                raise InputError(f"A query had over {MOST_MATCHES} matches.")
        return found

    def retrieve(self, entry: Entry, patient: Patient) -> None:
        with short_until_done(self.archive, entry.uid):
            self.move_or_get(entry, patient)

    def move_or_get(self, entry: Entry, patient: Patient) -> None:
        asked = item(QueryRetrieveLevel="SERIES", StudyInstanceUID=entry.study)
        asked.SeriesInstanceUID = entry.uid
        if self.peer.retrieve == "move":
            with self.caller.connect(self.peer, contexts_for([MOVE])) as association:
                self.require(association, MOVE)
                association.dimse_timeout = association.network_timeout = RETRIEVE_SECONDS
                list(self.answers(association.send_c_move(asked, self.caller.title, MOVE)))
            return

        def is_expected(dataset: Dataset) -> bool:
            return text(dataset, "SeriesInstanceUID") == entry.uid and is_of(dataset, patient)

        sender = Sender(self.name, uuid.uuid4().hex)
        kinds = CT_CLASSES if entry.modality == "CT" else CLASSES  # all would pass 128 contexts
        contexts = [build_context(kind, one) for kind in kinds for one in syntaxes_for(kind)]
        roles = [build_role(kind, scp_role=True) for kind in kinds]
        with closing(Visit(self.archive, self.config.limits, sender, is_expected)) as visit:
            handlers = [(evt.EVT_C_STORE, visit.on_store), (evt.EVT_DATA_RECV, visit.on_data)]
            wanted = [*contexts_for([GET]), *contexts]
            with self.caller.connect(self.peer, wanted, roles, handlers) as association:
                self.require(association, GET)
                association.dimse_timeout = association.network_timeout = RETRIEVE_SECONDS
                list(self.answers(association.send_c_get(asked, GET)))

    def require(self, association: Association, service: uid.UID) -> None:
        if service not in (context.abstract_syntax for context in association.accepted_contexts):
            raise InputError(f"It does not offer {service.name}.")
        if not association.is_established:
            raise UnreachableError("It closed the association.")

    def answers(self, replies: Iterable[tuple[Dataset, Dataset | None]]) -> Iterator[Dataset]:
        for reply, match in replies:
            if (status := reply.get("Status")) is None:
                raise UnreachableError("It did not answer in time, or closed the association.")
            if status == UNKNOWN_DESTINATION:
                raise InputError(f"It must know {self.caller.title} as a destination of C-MOVE.")
            if status == SOME_TROUBLE:
                if reply.get("NumberOfFailedSuboperations") == 0:
                    return  # there were only warnings
                raise InputError("It could not send every image (status 0xB000).")
            if status and status not in PENDING:
                raise InputError(f"It answered with status 0x{status:04X}.")
            if status and match:
                yield match


@contextmanager
def short_until_done(archive: Archive, series_uid: str) -> Iterator[None]:
    """Noted beforehand, since a C-MOVE's own associations end properly even when it fails."""
    key = series_uid, shortfalls.RETRIEVAL
    ours = (Shortfall.series_uid == series_uid) & (Shortfall.awaited == shortfalls.RETRIEVAL)

    def images(db: Session) -> int | None:
        return db.scalar(select(func.count()).where(*shortfalls.images_of(series_uid)))

    with archive.writing() as db:
        before, was_short, is_done = images(db), db.get(Shortfall, key) is not None, False
        was_prior = bool((series := db.get(Series, series_uid)) and series.is_prior)
        shortfalls.note(db, *key, UNFETCHED, shortfalls.UNDER_WAY)
    try:
        yield
        is_done = True
    finally:
        with archive.writing() as db:
            if (series := db.get(Series, series_uid)) and (not before or was_prior):
                series.fetched_at = time.time()
            if not was_short and images(db) == before:  # it is as whole as it was
                db.execute(delete(Shortfall).where(ours))
                route_again(db, Series.uid == series_uid)
            elif is_done:
                shortfalls.drop(db, ours)
            else:
                shortfalls.note_lack(db, *key, UNFETCHED)


def is_of(dataset: Dataset, patient: Patient) -> bool:
    """A PACS may match loosely, so each answer is checked."""
    issuers = {text(dataset, "IssuerOfPatientID"), patient.issuer} - {""}
    return text(dataset, "PatientID") == patient.patient_id and len(issuers) < 2
