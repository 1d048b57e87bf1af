"""Patients, their series and files, how those arrived, and baselines."""

from __future__ import annotations

import time

from sqlalchemy import (
    JSON,
    BigInteger,
    ForeignKey,
    UniqueConstraint,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from agent.archive.states import Purpose, Status, TransferProgress
from agent.archive.tables.base import Base
from agent.archive.tables.json_types import StoredVerdict
from agent.dicom.patient_identity import Person


class Patient(Base):
    """The random `key` stands for the patient in every other table, the audit trail included.

    One ID with and without an issuer has two rows. The later one is then the `same_as` the first.
    `due_at` is set when something has changed, until the record has been reconciled. The files of
    an `outdated` patient were stored by an earlier release, and have yet to be read.
    """

    __tablename__ = "patients"
    __table_args__ = (UniqueConstraint("patient_id", "issuer"),)

    key: Mapped[str] = mapped_column(primary_key=True)
    patient_id: Mapped[str]
    issuer: Mapped[str]
    same_as: Mapped[str | None] = mapped_column(index=True)
    due_at: Mapped[float | None] = mapped_column(index=True)
    outdated: Mapped[bool] = mapped_column(default=False, index=True)

    @property
    def main_key(self) -> str:
        return self.same_as or self.key


class Series(Base):
    """`changes` counts arrivals and other reasons to route it again, as is done at `due_at` too.

    `longest_pause` is the seconds between two transfers of its parts. It is `refiled` if it came
    under another identity first. Its `purpose` is set as it arrives.
    `words` is what a search looks through.

    `scan_date` is its StudyDate, unless it is a CT that was added to the study on a later day.
    A CT also has a `scanner` and a `ct_kind`, and `has_plan` if a treatment plan lies on it.
    """

    __tablename__ = "series"

    uid: Mapped[str] = mapped_column(primary_key=True)
    patient_key: Mapped[str] = mapped_column(ForeignKey("patients.key"), index=True)
    study_uid: Mapped[str] = mapped_column(index=True)
    study_date: Mapped[str]
    frame_uid: Mapped[str] = mapped_column(index=True)
    modality: Mapped[str]
    description: Mapped[str]
    patient_name: Mapped[str]
    birth_date: Mapped[str]
    accession: Mapped[str] = mapped_column(default="")
    words: Mapped[str] = mapped_column(default="")
    size: Mapped[int] = mapped_column(BigInteger, default=0)
    peers: Mapped[list[str]] = mapped_column(JSON)
    first_arrival: Mapped[float] = mapped_column(default=time.time)
    last_arrival: Mapped[float] = mapped_column(default=time.time, index=True)
    changes: Mapped[int] = mapped_column(default=0)
    unrouted: Mapped[bool] = mapped_column(default=True, index=True)
    routed_at: Mapped[float | None]
    due_at: Mapped[float | None] = mapped_column(index=True)
    status: Mapped[str] = mapped_column(default=Status.ARRIVING)
    verdicts: Mapped[list[StoredVerdict]] = mapped_column(default=list)
    longest_pause: Mapped[float] = mapped_column(default=0)
    refiled: Mapped[bool] = mapped_column(default=False)
    purpose: Mapped[str] = mapped_column(default=Purpose.SENT)
    scan_date: Mapped[str] = mapped_column(default="")
    scanner: Mapped[str] = mapped_column(default="")
    ct_kind: Mapped[str | None] = mapped_column(index=True)
    has_plan: Mapped[bool] = mapped_column(default=False)

    patient: Mapped[Patient] = relationship(lazy="joined", innerjoin=True)

    @property
    def identity(self) -> tuple[str, str]:
        return self.patient_name, self.birth_date

    @property
    def person(self) -> Person:
        return Person(self.patient.patient_id, self.patient.issuer, *self.identity)

    @property
    def is_planning_set(self) -> bool:
        return any(each.status == Status.PLANNING_SET for each in self.verdicts)


class Instance(Base):
    """One file. Every copy of an object is kept; the `current` one is used.

    `changed` marks a copy that replaced a sound one with other content. `senders` are those who
    sent these very bytes, as the audit trail names them.
    """

    __tablename__ = "instances"
    __table_args__ = (UniqueConstraint("series_uid", "sop_uid", "digest"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    series_uid: Mapped[str] = mapped_column(ForeignKey("series.uid"))
    sop_uid: Mapped[str] = mapped_column(index=True)
    digest: Mapped[str]
    path: Mapped[str]
    received_at: Mapped[float]
    current: Mapped[bool] = mapped_column(default=False)
    changed: Mapped[bool] = mapped_column(default=False)
    senders: Mapped[list[str]] = mapped_column(JSON, default=list)


class Receipt(Base):
    """What an open association has stored so far. It becomes an audit entry, even after a crash.

    `began` and `reached` are the series' `changes` before its first object and after its latest.
    """

    __tablename__ = "receipts"

    association: Mapped[str] = mapped_column(primary_key=True)
    series_uid: Mapped[str] = mapped_column(ForeignKey("series.uid"), primary_key=True)
    actor: Mapped[str]
    counts: Mapped[dict[str, int]]
    began: Mapped[int] = mapped_column(default=0)
    reached: Mapped[int] = mapped_column(default=0)
    course: Mapped[str] = mapped_column(default=TransferProgress.CURRENT)


class MissingPart(Base):
    """A reason to think that part of a series has not come. The series may have no row yet.

    `awaited` is the SOPInstanceUID or other mark of what is lacking, or empty for "the rest".
    `reached` is the series' `changes` at the time.
    """

    __tablename__ = "shortfalls"

    series_uid: Mapped[str] = mapped_column(primary_key=True)
    awaited: Mapped[str] = mapped_column(primary_key=True)
    cause: Mapped[str]
    reached: Mapped[int]
    noted_at: Mapped[float]


class BaselineRecord(Base):
    """A baseline: a clinician's contours, and the T2 under them. `digest` is that of its masks.

    One that is `carried` came from a planning CT, and a person released it. One that `is_review`
    began as a result of the node's, which a clinician edited or approved. One that is `superseded`
    is a draft that an approved set has displaced.

    `drawing_id` is the first file that had these glands, and `set_id` the export that counts now.
    """

    __tablename__ = "atlases"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    drawing_id: Mapped[int] = mapped_column(ForeignKey("instances.id"), unique=True)
    series_uid: Mapped[str] = mapped_column(ForeignKey("series.uid"), index=True)
    drawn_at: Mapped[str]
    digest: Mapped[str]
    volumes: Mapped[dict[str, float]]
    partial: Mapped[dict[str, bool]]
    chosen: Mapped[bool] = mapped_column(default=False)
    retired: Mapped[bool] = mapped_column(default=False)
    approved: Mapped[bool] = mapped_column(default=False)
    carried: Mapped[bool] = mapped_column(default=False)
    is_review: Mapped[bool] = mapped_column(default=False)
    superseded: Mapped[bool] = mapped_column(default=False)
    set_id: Mapped[int | None]

    scan: Mapped[Series] = relationship(lazy="joined", innerjoin=True)
