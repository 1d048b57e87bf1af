"""Jobs as plain data, and the queries that find them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from sqlalchemy import JSON, ColumnElement, Select, and_, or_, select, type_coerce
from sqlalchemy.orm import aliased, object_session, selectinload

from agent.archive.patients import arriving_sets
from agent.archive.states import (
    OUTSTANDING,
    UNFINISHED,
    Commitment,
    DeliveryState,
    JobState,
    Status,
)
from agent.archive.store import of_patient
from agent.archive.tables import Delivery, Job, Pause
from agent.archive.tables.json_types import CARRIED, DERIVED, StructureSummary
from agent.common.clock import local_time
from agent.common.record import Record
from agent.reports.listings.answers import in_words
from pipelines.contract import Finding, InputError, Outcome
from pipelines.digits import percent_change

UNDELIVERED = {"refused": DeliveryState.REFUSED, "sending": DeliveryState.PENDING}
UNCONFIRMED = "unconfirmed"
SENT = "sent"
SHADOWED = "shadowed"
NOT_ALL_SENT = "not all sent"  # in JSON. People are shown one of the next two
PARTLY_SENT = "partly sent"
NOT_SENT = "not sent"
STATES = (*JobState, *UNDELIVERED, SENT, UNCONFIRMED, PARTLY_SENT, NOT_SENT, SHADOWED)


class DeliveryListing(Record):
    """`waits` says why one that is pending is not being tried.

    Only a destination that is asked for storage commitment has a `commitment`.
    """

    destination: str
    modality: str
    sop_uid: str
    state: str
    tries: int
    sent: str | None
    message: str | None
    waits: str | None
    commitment: str | None
    commitment_note: str | None

    @property
    def standing(self) -> str:
        """Its state, for people."""
        if self.state != DeliveryState.PENDING:
            return self.state
        return "will be tried again" if self.tries and not self.waits else "waiting to be sent"

    @property
    def explanation(self) -> str:
        """Why it stands so, if there is anything to say."""
        return " ".join(filter(None, (self.waits, in_words(self.message))))


AnyDelivery = TypeVar("AnyDelivery", Delivery, DeliveryListing)


class JobListing(Record):
    """Its fields are the keys of `jobs --json`."""

    id: int
    state: str
    progress: str
    rule: str
    revision: int
    patient_id: str
    patient_key: str
    patient_name: str
    study_date: str
    series_uid: str
    created: str | None
    finished: str | None
    pipeline: str
    models: list[str]
    reason: str | None
    reason_code: str | None
    removed: bool
    pulled: bool
    findings: list[Finding]
    structures: list[StructureSummary]
    deliveries: list[DeliveryListing]

    @property
    def standing(self) -> str:
        """Its `progress`, for people."""
        if self.progress != NOT_ALL_SENT:
            return self.progress
        has_sent = any(each.state == DeliveryState.SENT for each in self.deliveries)
        return PARTLY_SENT if has_sent else NOT_SENT


def list_job(job: Job) -> JobListing:
    return JobListing(
        id=job.id,
        state=job.state,
        progress=progress_of(job),
        rule=job.rule,
        revision=job.revision,
        patient_id=job.patient.patient_id,
        patient_key=job.patient_key,
        patient_name="" if job.is_refiled else job.series.patient_name,
        study_date=job.series.study_date,
        series_uid=job.series_uid,
        created=local_time(job.created_at),
        finished=local_time(job.finished_at),
        pipeline=f"{job.pipeline} {job.origin.version}".strip(),
        models=job.origin.models,
        reason=job.reason,
        reason_code=job.reason_code,
        removed=job.removed,
        pulled=job.pulled,
        findings=[*job.release_findings, *job.input_findings, *job.result_findings],
        structures=job.structures,
        deliveries=[
            DeliveryListing(
                destination=each.destination,
                modality=each.modality,
                sop_uid=each.sop_uid,
                state=each.state,
                tries=each.tries,
                sent=local_time(each.sent_at),
                message=each.message,
                waits=why_waiting(job, each),
                commitment=each.commitment,
                commitment_note=each.commitment_note,
            )
            for each in job.deliveries
        ],
    )


def why_waiting(job: Job, delivery: Delivery) -> str | None:
    if delivery.state != DeliveryState.PENDING or not (db := object_session(job)):
        return None
    if db.get(Pause, delivery.destination):
        return "The destination is paused."
    if job.series.status == Status.ARRIVING:
        return "More of its scan is arriving."
    if job.series.due_at is not None:
        causes = (each.reasons for each in job.series.verdicts if each.status == Status.WAITING)
        return " ".join(["Its scan is waiting.", *next(causes, [])])
    if db.scalars(arriving_sets(job.patient.patient_id)).first():
        return "A structure set or a registration of its patient is arriving."
    revising = select(Job.id).where(Job.slot == job.slot, Job.state.in_(UNFINISHED))
    other = db.scalar(revising)
    return f"It waits for job {other}, which revises it." if other else None


def standing_deliveries(deliveries: Sequence[AnyDelivery]) -> list[AnyDelivery]:
    """The latest of each object at each destination. A cancelled resend undoes no arrival."""
    latest: dict[tuple[str, str], AnyDelivery] = {}
    for each in deliveries:
        earlier = latest.setdefault((each.destination, each.modality), each)
        is_lost = earlier.commitment == Commitment.FAILED
        if is_lost or (earlier.state, each.state) != (DeliveryState.SENT, DeliveryState.CANCELLED):
            latest[each.destination, each.modality] = each
    return list(latest.values())


def progress_of(job: Job) -> str:
    """A job's state or, once it is released, how far its sending has come."""
    latest = {each.state for each in standing_deliveries(job.deliveries)}
    if job.state != JobState.RELEASED or not latest:
        return SHADOWED if job.origin.shadowed and not latest else job.state
    for word, state in (UNDELIVERED | {NOT_ALL_SENT: DeliveryState.CANCELLED}).items():
        if state in latest:
            return word
    is_late = any(each.commitment == Commitment.OVERDUE for each in job.deliveries)
    return UNCONFIRMED if is_late else SENT


def gist_of_job(job: JobListing) -> str:
    """What a person most needs to know, in a line."""
    if job.reason:
        return job.reason
    if job.state in (JobState.HELD, JobState.SKIPPED):
        return " ".join(each.text for each in job.findings if each.outcome == job.state)
    doubts = [each.text for each in job.findings if each.outcome is Outcome.HELD]
    if job.state == JobState.KEPT and doubts:
        return " ".join(doubts)
    if job.progress in ("refused", "sending"):
        for each in reversed(job.deliveries):
            message = each.waits or in_words(each.message)
            if message and each.state in OUTSTANDING:
                return f"{each.destination}: {message}"
    if job.progress == NOT_ALL_SENT:
        standing = standing_deliveries(job.deliveries)
        cancelled = next(each for each in standing if each.state == DeliveryState.CANCELLED)
        return f"{cancelled.destination}: {cancelled.explanation}"
    if job.progress == UNCONFIRMED:
        late = next(each for each in job.deliveries if each.commitment == Commitment.OVERDUE)
        return f"{late.destination}: {in_words(late.commitment_note)}"
    sent = [each for each in job.structures if not each.is_left_out]
    return ", ".join(f"{each.label()} {volume_of(each)}" for each in sent)


def volume_of(structure: StructureSummary) -> str:
    volume = structure.cm3
    before = structure.change_from_cm3
    if not volume:
        return "empty"
    if not before:
        return f"{volume:.1f} cm3"
    return (
        f"{volume:.1f} cm3 ({change_of(percent_change(volume, before), structure.change_margin)})"
    )


def origin_of(structure: StructureSummary, job: JobListing) -> str:
    """Where a structure came from."""
    if structure.source == CARRIED:
        was = f", where it was {structure.earlier_name}" if structure.earlier_name else ""
        return f"carried from the earlier CT{was}"
    if structure.source == DERIVED:
        if structure.operands:
            return f"derived from {', '.join(structure.operands)}"
        return "derived" if structure.cm3 else "from the template"
    if structure.source in job.models:
        return f"model {structure.source}"
    return f"pipeline {structure.source or job.pipeline}"


def remark_on(structure: StructureSummary) -> str:
    if structure.emptied:
        return "released as an empty ROI"
    if structure.is_left_out:
        return "left out"
    return "incomplete" if structure.cut else ""


def change_of(percent: float, margin: float | None) -> str:
    return f"{percent:+z.0f}%" + (f" ± {margin:.0f}" if margin else "")


def is_in_state(state: str) -> ColumnElement[bool]:
    """Each word that a listing shows. A job that is `sent` is still `released` too."""
    is_late = Job.deliveries.any(Delivery.commitment == Commitment.OVERDUE)
    if state in list(JobState):
        return Job.state == state
    if state in UNDELIVERED:
        return Job.id.in_(select(Delivery.job_id).filter_by(state=UNDELIVERED[state]))
    if state == UNCONFIRMED:
        return is_late
    if state == SHADOWED:
        return and_(type_coerce(Job.origin, JSON)["shadowed"].as_boolean(), ~Job.deliveries.any())
    is_over = (Job.state == JobState.RELEASED) & ~has_standing(*OUTSTANDING)
    has_sent = Job.deliveries.any(Delivery.state == DeliveryState.SENT)
    is_cut_short = has_standing(DeliveryState.CANCELLED)
    if state == SENT:
        return is_over & has_sent & ~is_cut_short & ~is_late
    if state == NOT_ALL_SENT:
        return is_over & is_cut_short
    if state == PARTLY_SENT:
        return is_over & is_cut_short & has_sent
    if state == NOT_SENT:
        return is_over & is_cut_short & ~has_sent
    raise InputError(f"There is no state '{state}'. The states are {', '.join(STATES)}.")


def has_standing(*states: DeliveryState) -> ColumnElement[bool]:
    """Whether one of a job's `standing_deliveries` is outstanding or cancelled, as asked."""
    own, later, arrived, tried = (aliased(Delivery) for _ in range(4))

    def follows(one: type[Delivery], other: type[Delivery]) -> ColumnElement[bool]:
        return and_(
            one.job_id == other.job_id,
            one.destination == other.destination,
            one.modality == other.modality,
            one.id > other.id,
        )

    is_last = ~select(later.id).where(follows(later, own)).exists()
    tried_since = select(tried.id).where(
        follows(tried, arrived), tried.state != DeliveryState.CANCELLED
    )
    earlier_arrival = select(arrived.id).where(
        follows(own, arrived),
        arrived.state == DeliveryState.SENT,
        arrived.commitment.is_distinct_from(Commitment.FAILED),
        ~tried_since.exists(),
    )
    stands = or_(own.state != DeliveryState.CANCELLED, ~earlier_arrival.exists())
    return (
        select(own.id).where(own.job_id == Job.id, own.state.in_(states), is_last, stands).exists()
    )


@dataclass(frozen=True)
class JobFilter:
    state: str | None = None
    patient_id: str | None = None
    rule: str | None = None
    since: datetime | None = None

    def query(self) -> Select[Job]:
        query = select(Job).join(Job.patient).where(*of_patient(self.patient_id))
        if self.state:
            query = query.where(is_in_state(self.state))
        if self.rule:
            query = query.where(Job.rule == self.rule)
        if self.since:
            query = query.where(Job.created_at >= self.since.timestamp())
        return query.options(selectinload(Job.deliveries)).order_by(Job.id.desc())
