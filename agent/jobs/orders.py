"""Open jobs: once for each identity, and as revisions where an input has changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from agent import audit
from agent.archive.tables import UNFINISHED, DeliveryState, Job, JobState
from pipelines.contract import Finding


@dataclass(frozen=True)
class Order:
    identity: str
    slot: str
    rule: str
    pipeline: str
    series_uid: str
    inputs: dict[str, Any]
    doubts: Sequence[Finding]
    priority: int


def open_job(db: Session, order: Order) -> Job:
    """The job for an order: the one that exists, unless a revision pushed that aside."""
    query = select(Job).filter_by(identity=order.identity).order_by(Job.id.desc())
    known = db.scalars(query).first()
    if known and known.state != JobState.WITHDRAWN:
        return known
    return queue(db, Job(**asdict(order)))


def queue(db: Session, job: Job) -> Job:
    earlier = db.scalars(select(Job).filter_by(slot=job.slot)).all()
    attempts = db.scalar(select(func.max(Job.attempt)).filter_by(identity=job.identity))
    job.attempt = (attempts or 0) + 1
    job.revision = 1 + max((other.revision for other in earlier if other.structures), default=0)
    db.add(job)
    db.flush()
    for other in earlier:
        if other.state in UNFINISHED:
            withdraw(db, other, job)
    return job


def withdraw_predecessors(db: Session, job: Job) -> None:
    """Once a revision has contours, no earlier result may still go out."""
    for other in db.scalars(select(Job).where(Job.slot == job.slot, Job.id < job.id)).all():
        cancel_deliveries(other, f"Job {job.id} revises this one.")
        unsent = not any(each.state == DeliveryState.SENT for each in other.deliveries)
        if other.state in (JobState.HELD, JobState.RELEASED) and unsent:
            withdraw(db, other, job)


def withdraw(db: Session, job: Job, successor: Job) -> None:
    job.state, job.reason = JobState.WITHDRAWN, f"Job {successor.id} revises this one."
    audit.record(db, audit.WITHDRAWN, audit.NODE, job.series, job=job.id, successor=successor.id)


def cancel_deliveries(job: Job, why: str) -> int:
    pending = [each for each in job.deliveries if each.state == DeliveryState.PENDING]
    for delivery in pending:
        delivery.state, delivery.message = DeliveryState.CANCELLED, why
    return len(pending)
