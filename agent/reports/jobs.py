"""Jobs as plain data, and the queries that find them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Select, select
from sqlalchemy.orm import selectinload

from agent.archive.records import DERIVED, Drawn, Record
from agent.archive.states import DeliveryState, JobState
from agent.archive.store import of_patient
from agent.archive.tables import Delivery, Job
from agent.common.clock import local_time
from pipelines.contract import Finding, InputError

UNDELIVERED = {"refused": DeliveryState.REFUSED, "sending": DeliveryState.PENDING}


class DeliveryListing(Record):
    destination: str
    modality: str
    sop_uid: str
    state: str
    tries: int
    sent: str | None
    message: str | None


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
    findings: list[Finding]
    structures: list[Drawn]
    deliveries: list[DeliveryListing]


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
        findings=[*job.holds, *job.doubts, *job.findings],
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
            )
            for each in job.deliveries
        ],
    )


def progress_of(job: Job) -> str:
    """A released job's state says nothing of whether it has arrived."""
    latest = {(each.destination, each.modality): each.state for each in job.deliveries}
    if job.state != JobState.RELEASED or not latest:
        return "shadowed" if job.origin.shadowed and not latest else job.state
    for word, state in (UNDELIVERED | {"not all sent": DeliveryState.CANCELLED}).items():
        if state in latest.values():
            return word
    return "sent"


def gist_of_job(job: JobListing) -> str:
    """What a person most needs to know, in a line."""
    if job.reason:
        return job.reason
    if job.state in (JobState.HELD, JobState.SKIPPED):
        return " ".join(each.text for each in job.findings if each.outcome == job.state)
    if job.progress in ("refused", "sending"):
        for each in reversed(job.deliveries):
            if each.message and each.state in (DeliveryState.REFUSED, DeliveryState.PENDING):
                return f"{each.destination}: {each.message}"
    sent = [each for each in job.structures if not each.is_left_out]
    return ", ".join(f"{each.name}{'~' * each.cut} {volume_of(each)}" for each in sent)


def volume_of(structure: Drawn) -> str:
    volume, before = structure.cm3, structure.baseline_cm3
    if not volume and structure.source == DERIVED:
        return "empty"
    if not before:
        return f"{volume:.1f} cm3"
    return f"{volume:.1f} cm3 ({change_of(100 * (volume / before - 1), structure.change_margin)})"


def change_of(percent: float, margin: float | None) -> str:
    return f"{percent:+.0f}%" + (f" ± {margin:.0f}" if margin else "")


@dataclass(frozen=True)
class JobFilter:
    state: str | None = None
    patient_id: str | None = None
    rule: str | None = None
    since: datetime | None = None

    def query(self) -> Select[Job]:
        query = select(Job).join(Job.patient).where(*of_patient(self.patient_id))
        if self.state in UNDELIVERED:
            undelivered = select(Delivery.job_id).filter_by(state=UNDELIVERED[self.state])
            query = query.where(Job.id.in_(undelivered))
        elif self.state in list(JobState):
            query = query.where(Job.state == self.state)
        elif self.state:
            raise InputError(f"The states are {', '.join([*JobState, *UNDELIVERED])}.")
        if self.rule:
            query = query.where(Job.rule == self.rule)
        if self.since:
            query = query.where(Job.created_at >= self.since.timestamp())
        return query.options(selectinload(Job.deliveries)).order_by(Job.id.desc())
