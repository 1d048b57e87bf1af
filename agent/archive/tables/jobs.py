"""Jobs, the outbox with its storage commitment, and clinicians' reviews."""

from __future__ import annotations

import time

from sqlalchemy import (
    JSON,
    ForeignKey,
    Index,
    UniqueConstraint,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from agent.archive.states import UNDECIDED, DeliveryState, JobState
from agent.archive.tables.base import Base
from agent.archive.tables.json_types import CARRIED, Provenance, StructureSummary
from agent.archive.tables.scans import Patient, Series
from pipelines.contract import Code, Finding, Outcome

IMAGES = "images"


class Job(Base):
    """One attempt at one piece of work. Jobs in one `slot` are revisions of each other.

    `inputs` maps the pipeline's input names to instance ids. `input_findings` are known before the
    pipeline runs, and `result_findings` come from it. The patient is the one whom the inputs named,
    even if the series is corrected later. Retention has deleted the files of one that is `removed`.

    `release_findings` are what the settings and the patient's identity held against it when that
    was last asked, and `clashes` mark the series that its identity then clashed with. `digests` has
    the SHA-256 of each file in its folder but the preview, by its path there.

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
    input_findings: Mapped[list[Finding]] = mapped_column("doubts")
    result_findings: Mapped[list[Finding]] = mapped_column("findings", default=list)
    release_findings: Mapped[list[Finding]] = mapped_column("holds", default=list)
    clashes: Mapped[list[str]] = mapped_column(JSON, default=list)
    released_by: Mapped[str | None]
    digests: Mapped[dict[str, str]] = mapped_column(default=dict)
    structures: Mapped[list[StructureSummary]] = mapped_column(default=list)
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

    def model_of(self, structure: StructureSummary) -> str:
        """What a review of one of its structures is credited to."""
        whole_pipeline = ", ".join(self.origin.models) or f"{self.pipeline} {self.origin.version}"
        return structure.source or whole_pipeline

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
        outcomes = {
            each.outcome
            for each in (*self.release_findings, *self.input_findings, *self.result_findings)
        }
        is_kept = self.state == JobState.KEPT
        return self.state == JobState.HELD or (is_kept and Outcome.HELD in outcomes)

    @property
    def has_carried(self) -> bool:
        return any(each.source == CARRIED for each in self.structures)

    @property
    def is_proposal(self) -> bool:
        """Whether its release makes a baseline."""
        return any(each.code is Code.PROPOSED_BASELINE for each in self.input_findings)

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
    """What a clinician made of one structure of a result: number `roi`, from 0, of a set.

    The scores outlive the set's file. A review that `teaches` makes its scan a training case.
    """

    __tablename__ = "reviews"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    structure: Mapped[str] = mapped_column(primary_key=True)
    drawing_id: Mapped[int | None] = mapped_column(
        ForeignKey("instances.id", ondelete="SET NULL"), index=True
    )
    set_id: Mapped[int | None]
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
