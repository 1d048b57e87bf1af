"""Find studies and series in a PACS, and retrieve them, whichever protocol it speaks."""

from __future__ import annotations

import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from pydicom import Dataset
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from agent.archive.instances import incomplete_series, retrieved_series
from agent.archive.instances.filing import Sender
from agent.archive.patients import read_again
from agent.archive.store import Archive
from agent.archive.tables import MissingPart, Patient
from agent.config.schema import Config
from agent.dicom.files import text
from agent.dicom.write.header import item
from agent.dimse.uids import ONE_UID
from agent.intake.receiving import Transfer
from pipelines.contract import InputError

Key = Literal["PatientID", "AccessionNumber"]
OF_A_STUDY = ("StudyInstanceUID", "StudyDate", "PatientID", "IssuerOfPatientID", "AccessionNumber")
MOST_MATCHES = 1000
TOO_MANY = f"A query had over {MOST_MATCHES} matches."
RETRIEVE_SECONDS = 600  # a PACS may be silent until a whole series has moved
UNFETCHED = "Its retrieval from the PACS has not been completed."


@dataclass(frozen=True)
class Study:
    """A study in the PACS."""

    uid: str
    day: str
    patient_id: str
    issuer: str
    accession: str


@dataclass(frozen=True)
class Entry:
    """A series in the PACS."""

    uid: str
    modality: str
    study: Study


class Pacs(ABC):
    """Each call raises UnreachableError for an outage, and InputError for any other fault."""

    def __init__(self, archive: Archive, config: Config, name: str) -> None:
        self.archive, self.limits, self.name = archive, config.limits, name
        self.moves = name in config.peers and config.peers[name].retrieve == "move"
        self.other_sources = set(config.sources) - {name}

    @abstractmethod
    def find(self, queries: Sequence[Dataset]) -> list[list[Dataset]]:
        """The matches of each study-root query."""

    @abstractmethod
    def receive(self, entry: Entry, transfer: Transfer) -> None:
        """Bring the whole series into the archive, or raise."""

    def studies(self, key: Key, value: str, issuer: str = "") -> list[Study]:
        """Those with exactly this value, but for another issuer's. A PACS may match loosely."""
        if not value or re.search(r"[*?\\]", value):
            raise InputError(f"The {key} is empty, or a query would take it for a pattern.")
        asked = item(QueryRetrieveLevel="STUDY", **dict.fromkeys(OF_A_STUDY, "") | {key: value})
        if not value.isascii():
            asked.SpecificCharacterSet = "ISO_IR 192"
        found = {}
        for match in self.find([asked])[0]:
            uid = text(match, "StudyInstanceUID")
            if text(match, key) == value and is_from(match, issuer) and ONE_UID.fullmatch(uid):
                found[uid] = Study(
                    uid=uid,
                    day=text(match, "StudyDate"),
                    patient_id=text(match, "PatientID"),
                    issuer=text(match, "IssuerOfPatientID") or issuer,
                    accession=text(match, "AccessionNumber"),
                )
        return list(found.values())

    def series_in(self, *studies: Study) -> list[Entry]:
        entries = (
            Entry(uid, modality, study)
            for uid, modality, study in self.ask_of_series("Modality", studies)
        )
        return [entry for entry in dict.fromkeys(entries) if ONE_UID.fullmatch(entry.uid)]

    def ask_of_series(self, keyword: str, studies: Sequence[Study]) -> list[tuple[str, str, Study]]:
        """Each series' UID, its value for the keyword, and its study."""
        if not studies:
            return []
        wanted = {"QueryRetrieveLevel": "SERIES", "SeriesInstanceUID": "", keyword: ""}
        queries = [item(**wanted, StudyInstanceUID=study.uid) for study in studies]
        return [
            (text(match, "SeriesInstanceUID"), text(match, keyword), study)
            for study, matches in zip(studies, self.find(queries), strict=True)
            for match in matches
        ]

    def series_of(self, patient: Patient) -> list[Entry]:
        return self.series_in(*self.studies("PatientID", patient.patient_id, patient.issuer))

    def retrieve(self, entry: Entry) -> None:
        def is_expected(dataset: Dataset) -> bool:
            keys = text(dataset, "SeriesInstanceUID"), text(dataset, "PatientID")
            study = entry.study
            return keys == (entry.uid, study.patient_id) and is_from(dataset, study.issuer)

        transfer = Transfer(
            self.archive, self.limits, Sender(self.name, uuid.uuid4().hex), is_expected
        )
        with self.archive.writing() as db:
            retrieved_series.entrust(
                db, entry.uid, None if self.moves else self.name, self.other_sources
            )
        with incomplete_until_done(self.archive, entry.uid):
            try:
                self.receive(entry, transfer)
            finally:
                transfer.close()


@contextmanager
def incomplete_until_done(archive: Archive, series_uid: str) -> Iterator[None]:
    """Noted beforehand, since a C-MOVE's own associations end properly even when it fails."""
    key = series_uid, incomplete_series.RETRIEVAL
    is_this_retrieval = (MissingPart.series_uid == series_uid) & (
        MissingPart.awaited == incomplete_series.RETRIEVAL
    )

    def images(db: Session) -> int | None:
        return db.scalar(select(func.count()).where(*incomplete_series.images_of(series_uid)))

    with archive.writing() as db:
        before = images(db)
        was_incomplete = db.get(MissingPart, key) is not None
        incomplete_series.note(db, *key, UNFETCHED, incomplete_series.UNDER_WAY)
    is_done = False
    try:
        yield
        is_done = True
    finally:
        with archive.writing() as db:
            if not was_incomplete and images(db) == before:  # it is as whole as it was
                db.execute(delete(MissingPart).where(is_this_retrieval))
                read_again(db, [series_uid])
            elif is_done:
                incomplete_series.drop(db, is_this_retrieval)
            else:
                incomplete_series.note_lack(db, *key, UNFETCHED)


def is_from(dataset: Dataset, issuer: str) -> bool:
    return len({text(dataset, "IssuerOfPatientID"), issuer} - {""}) < 2
