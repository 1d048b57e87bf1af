"""The index. A change here needs a migration. Times are seconds since the epoch."""

from __future__ import annotations

import time
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    Double,
    ForeignKey,
    Index,
    MetaData,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from agent.archive.exposure import Exposure
from agent.archive.records import CARRIED, Drawn, Provenance, StoredVerdict, Text, Typed, Want
from agent.archive.report_records import CaseFigures, Method
from agent.archive.states import UNDECIDED, Course, DeliveryState, JobState, PullState, Status
from pipelines.contract import Code, Finding, Outcome

IMAGES = "images"
LAG_SECONDS = 10


PLAIN_JSON = (
    dict[str, str],
    dict[str, int],
    dict[str, float],
    dict[str, bool],
    dict[str, list[int]],
)
RECORDS = (list[Finding], list[Drawn], list[Exposure], list[StoredVerdict], Provenance, Want)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        float: Double,
        **dict.fromkeys(PLAIN_JSON, JSON),
        **{kind: Typed(kind) for kind in (*RECORDS, CaseFigures, Method)},
    }


def part_of(target: str, on_delete: str = "CASCADE") -> Mapped[Any]:
    return mapped_column(ForeignKey(target, ondelete=on_delete), index=True)


class Patient(Base):
    """The random `key` stands for the patient in every other table, the audit trail included."""

    __tablename__ = "patients"
    __table_args__ = (UniqueConstraint("patient_id", "issuer"),)

    key: Mapped[str] = mapped_column(primary_key=True)
    patient_id: Mapped[str]
    issuer: Mapped[str]


class Series(Base):
    """`changes` counts arrivals and other reasons to route it again, as is done at `due_at` too.

    `longest_pause` is the seconds between two transfers of its parts. It is `refiled` if it came
    under another identity first, and `pulled` while it is here only as part of a cohort.
    `words` is what a search looks through.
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
    fetched_at: Mapped[float | None]
    pulled: Mapped[bool] = mapped_column(default=False)

    patient: Mapped[Patient] = relationship(lazy="joined", innerjoin=True)

    @property
    def identity(self) -> tuple[str, str]:
        return self.patient_name, self.birth_date

    @property
    def is_planning_set(self) -> bool:
        return any(each.status == Status.PLANNING_SET for each in self.verdicts)

    @property
    def is_prior(self) -> bool:
        """Whether it is here only because the node fetched it. Its last images may lag a little."""
        return bool(self.fetched_at and self.last_arrival < self.fetched_at + LAG_SECONDS)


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
    course: Mapped[str] = mapped_column(default=Course.CURRENT)


class Shortfall(Base):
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


class Atlas(Base):
    """A baseline: a clinician's drawing, and the T2 under it. `digest` is that of its masks.

    One that is `carried` came from a planning CT, and a person released it. One that `is_review`
    began as a result of the node's, which a clinician edited or approved.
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

    scan: Mapped[Series] = relationship(lazy="joined", innerjoin=True)


class Job(Base):
    """One attempt at one piece of work. Jobs in one `slot` are revisions of each other.

    `inputs` maps the pipeline's input names to instance ids. `doubts` are known before the
    pipeline runs, and `findings` come from it. The patient is the one whom the inputs named, even
    if the series is corrected later. Retention has deleted the files of one that is `removed`.

    `holds` are what the settings and the patient's identity held against it when that was last
    asked, and `clashes` mark the series that its identity then clashed with. `digests` has the
    SHA-256 of each file in its folder but the preview, by its path there.

    A `pulled` job exists only because a cohort was pulled. Only a person can send its result.
    """

    __tablename__ = "jobs"
    __table_args__ = (UniqueConstraint("identity", "attempt"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    identity: Mapped[str]
    attempt: Mapped[int]
    slot: Mapped[str] = mapped_column(index=True)
    revision: Mapped[int]
    rule: Mapped[str]
    pipeline: Mapped[str]
    series_uid: Mapped[str] = mapped_column(ForeignKey("series.uid"), index=True)
    patient_key: Mapped[str] = mapped_column(ForeignKey("patients.key"), index=True)
    inputs: Mapped[dict[str, list[int]]]
    priority: Mapped[int]
    state: Mapped[str] = mapped_column(default=JobState.QUEUED, index=True)
    dispatched: Mapped[bool] = mapped_column(default=False)
    reason: Mapped[str | None]
    reason_code: Mapped[str | None]
    doubts: Mapped[list[Finding]]
    findings: Mapped[list[Finding]] = mapped_column(default=list)
    holds: Mapped[list[Finding]] = mapped_column(default=list)
    clashes: Mapped[list[str]] = mapped_column(JSON, default=list)
    released_by: Mapped[str | None]
    digests: Mapped[dict[str, str]] = mapped_column(default=dict)
    structures: Mapped[list[Drawn]] = mapped_column(default=list)
    origin: Mapped[Provenance] = mapped_column(default=Provenance())
    created_at: Mapped[float] = mapped_column(default=time.time, index=True)
    finished_at: Mapped[float | None]
    held_again_at: Mapped[float | None]
    removed: Mapped[bool] = mapped_column(default=False)
    pulled: Mapped[bool] = mapped_column(default=False)

    series: Mapped[Series] = relationship(lazy="joined", innerjoin=True)
    patient: Mapped[Patient] = relationship(lazy="joined", innerjoin=True)
    deliveries: Mapped[list[Delivery]] = relationship(order_by="Delivery.id", back_populates="job")

    @property
    def input_ids(self) -> set[int]:
        return {each for files in self.inputs.values() for each in files}

    @property
    def is_refiled(self) -> bool:
        """Whether its scan was since sent again as another patient's."""
        return self.patient_key != self.series.patient_key

    @property
    def drew_nothing(self) -> bool:
        return self.state in (JobState.SKIPPED, *UNDECIDED) and not self.structures

    @property
    def is_doubted(self) -> bool:
        """Whether it is held, or would be if it were not a pulled cohort's."""
        outcomes = {each.outcome for each in (*self.holds, *self.doubts, *self.findings)}
        is_kept = self.state == JobState.KEPT
        return self.state == JobState.HELD or (is_kept and Outcome.HELD in outcomes)

    @property
    def has_carried(self) -> bool:
        return any(each.source == CARRIED for each in self.structures)

    @property
    def is_proposal(self) -> bool:
        """Whether its release makes a baseline."""
        return any(each.code is Code.PROPOSED_BASELINE for each in self.doubts)

    @property
    def is_training_case(self) -> bool:
        return self.state == JobState.RELEASED and self.origin.labels and not self.removed


class Delivery(Base):
    """The outbox: one object for one destination or, as modality `images`, the whole scan.

    `unconfirmed` has the SOP class of each instance that storage commitment has yet to confirm,
    and `resends` counts the failures that led to this row. Once it is sent, `due_at` is when the
    destination is next asked, and `asked_at` when that was first tried.
    """

    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "state", "destination", "due_at"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    destination: Mapped[str]
    modality: Mapped[str]
    sop_uid: Mapped[str]
    path: Mapped[str]
    state: Mapped[str] = mapped_column(default=DeliveryState.PENDING)
    begun: Mapped[bool] = mapped_column(default=False)
    tries: Mapped[int] = mapped_column(default=0)
    objections: Mapped[int] = mapped_column(default=0)
    queued_at: Mapped[float] = mapped_column(default=time.time)
    due_at: Mapped[float] = mapped_column(default=time.time)
    sent_at: Mapped[float | None]
    message: Mapped[str | None]
    commitment: Mapped[str | None] = mapped_column(index=True)
    commitment_note: Mapped[str | None]
    unconfirmed: Mapped[dict[str, str]] = mapped_column(default=dict)
    asked_at: Mapped[float | None]
    resends: Mapped[int] = mapped_column(default=0)

    job: Mapped[Job] = relationship(back_populates="deliveries")


class CommitmentTransaction(Base):
    """A request of the node's that named a delivery. A report may come for any of them."""

    __tablename__ = "commitment_transactions"

    uid: Mapped[str] = mapped_column(primary_key=True)
    delivery_id: Mapped[int] = mapped_column(
        ForeignKey("deliveries.id", ondelete="CASCADE"), primary_key=True, index=True
    )


class CommitmentRequest(Base):
    """A peer's request, until it has had its report. `objects` are SOP class and instance UIDs."""

    __tablename__ = "commitment_requests"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    peer: Mapped[str]
    sender: Mapped[str]
    uid: Mapped[str]
    objects: Mapped[list[list[str]]] = mapped_column(JSON, deferred=True)
    is_duplicate: Mapped[bool]
    tries: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float] = mapped_column(default=0)


class Review(Base):
    """What a clinician made of one structure of a result: number `roi`, from 0, of a drawing.

    The scores outlive the drawing. A review that `teaches` makes its scan a training case.
    """

    __tablename__ = "reviews"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    structure: Mapped[str] = mapped_column(primary_key=True)
    drawing_id: Mapped[int | None] = mapped_column(
        ForeignKey("instances.id", ondelete="SET NULL"), index=True
    )
    roi: Mapped[int]
    drawn_at: Mapped[str]
    received_at: Mapped[float]
    ruling: Mapped[str]
    teaches: Mapped[bool]
    pipeline: Mapped[str]
    model: Mapped[str]
    dice: Mapped[float]
    surface_dice: Mapped[float]
    hd95_mm: Mapped[float]
    added_path_mm: Mapped[float]

    job: Mapped[Job] = relationship()


class Dose(Base):
    """The dose of a plan, a fraction group or a planning system's sum, made of some `files`.

    Its `uid` and `file_id` are those of the first. `mark` is that of their content. It is `due`
    while its figures may be out of date, and outlives its files.
    """

    __tablename__ = "doses"

    id: Mapped[int] = mapped_column(primary_key=True)
    series_uid: Mapped[str] = part_of("series.uid")
    patient_key: Mapped[str] = part_of("patients.key")
    uid: Mapped[str]
    file_id: Mapped[int | None] = part_of("instances.id", "SET NULL")
    files: Mapped[list[int]] = mapped_column(JSON)
    mark: Mapped[str]
    frame_uid: Mapped[str]
    label: Mapped[str]
    plan_uids: Mapped[list[str]] = mapped_column(JSON)
    summation: Mapped[str]
    dose_type: Mapped[str]
    fraction_group: Mapped[str]
    approval: Mapped[str]
    is_treatment: Mapped[bool]
    made_at: Mapped[str]
    notes: Mapped[list[str]] = mapped_column(JSON)
    due: Mapped[bool] = mapped_column(default=True, index=True)
    problem: Mapped[str | None]

    series: Mapped[Series] = relationship(lazy="joined", innerjoin=True)


class DoseFigures(Base):
    """One dose's figures for a set that was sent, or for a job's result. They outlive its file.

    `means` repeats the mean dose of each structure within the grid, under what a review knows it
    by: a result's by its name, and a set's by its number. A reviewed cord's or oesophagus's is that
    of the slices that the clinician drew.
    """

    __tablename__ = "dose_figures"

    dose_id: Mapped[int] = mapped_column(
        ForeignKey("doses.id", ondelete="CASCADE"), primary_key=True
    )
    source: Mapped[str] = mapped_column(primary_key=True)
    mark: Mapped[str]
    series_uid: Mapped[str] = part_of("series.uid")
    file_id: Mapped[int | None] = part_of("instances.id", "SET NULL")
    job_id: Mapped[int | None] = part_of("jobs.id")
    drawing_uid: Mapped[str]
    drawn_at: Mapped[str]
    approved: Mapped[bool]
    problems: Mapped[list[str]] = mapped_column(JSON)
    means: Mapped[dict[str, float]]
    structures: Mapped[list[Exposure]] = mapped_column(deferred=True)

    job: Mapped[Job | None] = relationship()


class Commissioning(Base):
    """A report on how models do on past patients."""

    __tablename__ = "commissionings"

    id: Mapped[int] = mapped_column(primary_key=True)
    made_at: Mapped[float]
    actor: Mapped[str]
    method: Mapped[Method]


class ReportCase(Base):
    """One that was read from a folder has no patient: nothing here says whose it was."""

    __tablename__ = "report_cases"

    id: Mapped[int] = mapped_column(primary_key=True)
    report_id: Mapped[int] = part_of("commissionings.id")
    patient_key: Mapped[str | None] = part_of("patients.key")
    pseudonym: Mapped[str]
    figures: Mapped[CaseFigures]


class ReportPicture(Base):
    """In base 64. It lasts as long as `file_id`, an image of its scan."""

    __tablename__ = "report_pictures"

    id: Mapped[int] = mapped_column(primary_key=True)
    case_id: Mapped[int] = part_of("report_cases.id")
    file_id: Mapped[int] = part_of("instances.id")
    structure: Mapped[str]
    model: Mapped[str]
    jpeg: Mapped[str]


class User(Base):
    """An account for the console."""

    __tablename__ = "users"

    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    password_hash: Mapped[str]


class AuditEntry(Base):
    """`body` is the JSON text that was hashed. The other columns repeat parts of it."""

    __tablename__ = "audit"

    number: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    patient_key: Mapped[str | None] = mapped_column(index=True)
    body: Mapped[str]
    hash: Mapped[str]


class Remark(Base):
    """What a person wrote with an audit entry. It may name a patient, so it can be erased."""

    __tablename__ = "remarks"

    number: Mapped[int] = mapped_column(ForeignKey("audit.number"), primary_key=True)
    text: Mapped[str]


class Bookmark(Base):
    """The last audit entry that a reader has dealt with."""

    __tablename__ = "bookmarks"

    reader: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int]


class Fetch(Base):
    """What a series lacks, and a PACS may have. With no `due_at` the search is over."""

    __tablename__ = "fetches"

    series_uid: Mapped[str] = mapped_column(ForeignKey("series.uid"), primary_key=True)
    want: Mapped[Want]
    tries: Mapped[int] = mapped_column(default=0)
    tried_at: Mapped[float | None]
    due_at: Mapped[float | None] = mapped_column(default=time.time, index=True)
    message: Mapped[str | None]


class PullEntry(Base):
    """One PatientID or AccessionNumber of a cohort's list. With no `source`, every PACS is asked.

    Of the series that were `found` for it, some are `here` already.
    """

    __tablename__ = "pull_entries"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    keyword: Mapped[str]
    value: Mapped[str]
    patient_id: Mapped[str | None] = mapped_column(index=True)
    source: Mapped[str | None]
    send: Mapped[bool]
    actor: Mapped[str]
    state: Mapped[str] = mapped_column(default=PullState.WAITING, index=True)
    message: Mapped[str] = mapped_column(default="")
    found: Mapped[int] = mapped_column(default=0)
    here: Mapped[int] = mapped_column(default=0)
    changed_at: Mapped[float] = mapped_column(default=time.time, onupdate=time.time)


class PullClaim(Base):
    """A series that a pull has asked for. It may have no row yet.

    The `carrier` is the peer that brings it. Until `expected_until`, all that it brings answers
    the pull.
    """

    __tablename__ = "pull_claims"

    series_uid: Mapped[str] = mapped_column(primary_key=True)
    patient_id: Mapped[str]
    carrier: Mapped[str | None]
    send: Mapped[bool]
    whole: Mapped[bool]
    expected_until: Mapped[float]


class Sighting(Base):
    """A file in a hot folder that has been dealt with."""

    __tablename__ = "sightings"

    folder: Mapped[str] = mapped_column(primary_key=True)
    mark: Mapped[str] = mapped_column(primary_key=True)
    problem: Mapped[str | None]


class Pause(Base):
    __tablename__ = "pauses"

    destination: Mapped[str] = mapped_column(primary_key=True)
    since: Mapped[float] = mapped_column(default=time.time)


class FolderMark(Base):
    """How to tell a destination folder from the bare mount point under it."""

    __tablename__ = "folder_marks"

    path: Mapped[str] = mapped_column(primary_key=True)
    token: Mapped[str]
    inode: Mapped[str]


class Standing(Base):
    """Whether a site's model, by its name and hash, has yet to be approved."""

    __tablename__ = "standings"

    model: Mapped[str] = mapped_column(primary_key=True)
    on_probation: Mapped[bool]


class Heartbeat(Base):
    __tablename__ = "heartbeats"

    worker: Mapped[str] = mapped_column(primary_key=True)
    beats: Mapped[int]
