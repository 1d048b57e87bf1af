"""Results that were released, and then did not reach a destination after all."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.access_log import recent_entries
from agent.archive.states import DeliveryState
from agent.archive.tables import Delivery, Job
from agent.common.clock import local_time
from agent.reports.listings.jobs import standing_deliveries

LISTED_FOR = timedelta(days=7)
ERASED = "erased"


@dataclass(frozen=True)
class Cancelled:
    """`state` is the job's. The reason stays with the job, since it may quote a scan's headers."""

    job: int
    destination: str
    time: str | None
    actor: str
    state: str


def cancelled_results(db: Session) -> list[Cancelled]:
    """The newest first. They are read from the audit trail, which outlives an erased job."""
    latest: dict[tuple[int, str], audit.Entry] = {}
    for entry in recent_entries(db, [audit.SENDING_CANCELLED], LISTED_FOR):
        latest.setdefault((entry.details["job"], entry.details["destination"]), entry)
    results = []
    for (job_id, destination), entry in latest.items():
        job = db.get(Job, job_id)
        if job is None or not is_queued_again(db, job, destination):
            state = job.state if job else ERASED
            time = local_time(datetime.fromisoformat(entry.time).timestamp())
            results.append(Cancelled(job_id, destination, time, entry.actor, state))
    return results


def is_queued_again(db: Session, job: Job, destination: str) -> bool:
    """Whether the result, or a revision of it, has since been queued for the destination."""
    own = standing_deliveries([each for each in job.deliveries if each.destination == destination])
    if all(each.state != DeliveryState.CANCELLED for each in own):
        return True
    revised = select(Delivery.id).join(Job).where(Job.slot == job.slot, Job.id > job.id)
    queued = Delivery.destination == destination, Delivery.state != DeliveryState.CANCELLED
    return db.scalars(revised.where(*queued)).first() is not None
