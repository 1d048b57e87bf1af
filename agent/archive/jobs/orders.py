"""Open jobs: once for each identity, and as revisions where an input has changed."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, fields

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.jobs.cancellations import cancel_deliveries
from agent.archive.jobs.retries import drawn_in, hand_over
from agent.archive.jobs.storage_commitment import waive
from agent.archive.jobs.transitions import move
from agent.archive.patients import keys_for_patient_id, mark_changed
from agent.archive.states import UNDECIDED, UNFINISHED, DeliveryState, JobState
from agent.archive.tables import Job
from agent.archive.tables.json_types import Provenance
from pipelines.contract import Code, Finding

STANDING = (*UNFINISHED, *UNDECIDED, JobState.RELEASED)
VOID = (JobState.WITHDRAWN, JobState.JOINED)


@dataclass(frozen=True)
class Order:
    identity: str
    slot: str
    rule: str
    pipeline: str
    series_uid: str
    patient_key: str
    inputs: dict[str, list[int]]
    input_findings: list[Finding]
    priority: int
    origin: Provenance = field(default_factory=Provenance)
    pulled: bool = False


def repeat(db: Session, job: Job, rules: Collection[str]) -> Job:
    """Without the parts that are no longer among the `rules`, or have had a job of their own."""
    alone = select(Job.identity).where(Job.series_uid == job.series_uid, Job.state.not_in(VOID))
    done = set(db.scalars(alone))
    parts = {
        rule: part
        for rule, part in job.origin.guests.items()
        if rule in rules and part.identity not in done
    }
    given = {each.name: getattr(job, each.name) for each in fields(Order)}
    return hand_over(db, queue(db, Job(**given | {"origin": Provenance(guests=parts)})))


def open_job(db: Session, order: Order) -> Job:
    """The job that does an order: the one that exists, unless a revision pushed that aside.

    A part that joins another rule's set is done in that job. Its own job only says so.
    """
    query = select(Job).filter_by(identity=order.identity).order_by(Job.id.desc())
    known = db.scalars(query).first()
    if joined := job_that_includes(db, order):
        if known is None or known.state == JobState.WITHDRAWN:
            move(queue(db, Job(**vars(order))), JobState.JOINED, drawn_in(joined))
        return joined
    if known is None or known.state in VOID or (known.removed and order.pulled):
        return queue(db, Job(**vars(order)))
    if is_aside(known) and not order.pulled:
        withdraw(db, known, "Its scan has since been sent to be contoured.")
        return queue(db, Job(**vars(order)))
    if known.removed:  # no new work, but a retry has its files again
        known.inputs = {name: order.inputs.get(name, ids) for name, ids in known.inputs.items()}
    if known.state in STANDING and not known.drew_nothing and is_to_be_redone(db, known, order):
        return queue(db, Job(**vars(order)))
    return known


def is_to_be_redone(db: Session, known: Job, order: Order) -> bool:
    """Withdraw its revisions, since the inputs have gone back to what they were.

    It is done again if one of them has gone out, or has stopped some of its own deliveries.
    """
    later = db.scalars(select(Job).where(Job.slot == known.slot, Job.id > known.id)).all()
    revisions = [job for job in later if may_displace(order, job) and job.state in STANDING]
    revisions = [job for job in revisions if not is_rivals_hold(job, known)]
    for job in revisions:
        withdraw(db, job, f"Job {known.id}'s inputs are valid again.")
    was_cut_short = any(each.state == DeliveryState.CANCELLED for each in known.deliveries)
    return any(job.state == JobState.RELEASED or was_cut_short for job in revisions)


def is_rivals_hold(job: Job, other: Job) -> bool:
    """Whether it drew nothing on another series of the scan. A person must still hear why."""
    return job.drew_nothing and job.series_uid != other.series_uid


def is_aside(job: Job) -> bool:
    """Whether it is a pulled cohort's, and no person has ruled on it."""
    return job.pulled and job.state not in (JobState.RELEASED, JobState.REJECTED)


def may_displace(new: Job | Order, old: Job) -> bool:
    """A pull takes nothing from a current patient."""
    return is_aside(old) or not new.pulled


def has_own_job(db: Session, order: Order) -> bool:
    """Then its revisions go on in a set of their own."""
    return bool(db.scalar(select(Job.id).where(Job.slot == order.slot, Job.state.not_in(VOID))))


def job_that_includes(db: Session, order: Order) -> Job | None:
    """The job that an order is done in, as a part. One that came to nothing lets its parts go."""
    ended = JobState.SKIPPED, JobState.FAILED, JobState.WITHDRAWN
    query = select(Job).where(Job.series_uid == order.series_uid, Job.state.not_in(ended))
    for job in db.scalars(query.order_by(Job.id.desc())):
        if any(part.identity == order.identity for part in job.origin.guests.values()):
            return job
    return None


def queue(db: Session, job: Job) -> Job:
    earlier = db.scalars(select(Job).filter_by(slot=job.slot)).all()
    attempts = db.scalar(select(func.max(Job.attempt)).filter_by(identity=job.identity))
    job.attempt = (attempts or 0) + 1
    counted = (o for o in earlier if o.structures and (job.pulled or not is_aside(o)))
    job.revision = 1 + max((other.revision for other in counted), default=0)
    db.add(job)
    db.flush()
    for other in earlier:
        if other.state in UNFINISHED and may_displace(job, other):
            withdraw(db, other, f"Job {job.id} revises this one.")
    return job


def withdraw_predecessors(db: Session, job: Job) -> None:
    """Once a revision has contours, no earlier result may still go out."""
    for other in db.scalars(select(Job).where(Job.slot == job.slot, Job.id < job.id)).all():
        if (may_displace(job, other) or job.released_by) and not is_rivals_hold(other, job):
            withdraw(db, other, f"Job {job.id} revises this one.")


def withdraw_users_of(
    db: Session,
    patient_id: str,
    files: Collection[int],
    why: str,
    states: Collection[JobState] = STANDING,
) -> None:
    """At once, since the outbox must not send them before the patient's record is reconciled."""
    of_patient = Job.patient_key.in_(keys_for_patient_id(patient_id))
    for job in db.scalars(select(Job).where(of_patient, Job.state.in_(states))).all():
        if not job.input_ids.isdisjoint(files):
            withdraw(db, job, why)
    mark_changed(db, patient_id)


def withdraw(db: Session, job: Job, why: str) -> None:
    """Stop whatever of a job has not gone out. One that has been sent stays released."""
    cancel_deliveries(db, job.deliveries, why)
    waive(job.deliveries, why)
    sent = any(each.state == DeliveryState.SENT for each in job.deliveries)
    if job.state in STANDING and not (sent and job.state == JobState.RELEASED):
        move(job, JobState.WITHDRAWN, why, Code.SUPERSEDED)
        # As a remark, since a verdict's reasons may quote the scan's headers.
        audit.record(db, audit.WITHDRAWN, audit.NODE, job.series, why, job=job.id)
