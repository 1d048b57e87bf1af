"""What computing a job again will do, in sentences for the person who is about to ask for it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.jobs.orders import may_displace
from agent.archive.states import OUTSTANDING, UNDECIDED, DeliveryState, JobState
from agent.archive.tables import Delivery, Job
from agent.config.schema import Config
from agent.jobs.earlier_decisions import EarlierDecisions
from pipelines.contract import Code, Outcome


def effects_of_retry(db: Session, config: Config, job: Job) -> Iterator[str]:
    """A retry revises every earlier result for the scan, and not only this job's."""
    results = db.scalars(select(Job).filter_by(slot=job.slot).order_by(Job.id)).all()
    deliveries = [each for result in results for each in result.deliveries]
    sent = [each for each in deliveries if each.state == DeliveryState.SENT and each.path]
    for place in places_of(sent):
        latest = max(each.job_id for each in sent if each.destination == place)
        yield (
            f"{place} already has the result of job {latest}, and the node cannot take it back. "
            f"If the new result is sent, {place} has a second structure set for this scan."
        )
    for result in results:
        if not may_displace(job, result):
            continue
        if unsent := places_of(e for e in result.deliveries if e.state in OUTSTANDING):
            yield (
                f"What job {result.id} has not yet sent to {', '.join(unsent)} is cancelled, "
                "as soon as the new job has contours."
            )
        elif result.state in UNDECIDED and result.structures:
            yield (
                f"The {result.state} result of job {result.id} is withdrawn as soon as the new "
                "job has contours, and cannot be released meanwhile."
            )
    yield fate_of_retry(db, config, job)


def places_of(deliveries: Iterable[Delivery]) -> list[str]:
    return sorted({each.destination for each in deliveries})


def fate_of_retry(db: Session, config: Config, job: Job) -> str:
    if job.pulled:
        return "The new result is kept here, and is sent only if a person releases it."
    if is_sure_to_be_held(db, config, job):
        return "The new result will be held for review."
    places = ", ".join(sorted(config.destinations_of(job.rule)))
    if config.shadow:
        return "The node is in shadow mode, so the new result is not sent."
    if not places:
        return "The rule has no destination, so the new result is not sent."
    return f"Unless a finding holds it, the new result goes to {places} at once, without review."


def is_sure_to_be_held(db: Session, config: Config, job: Job) -> bool:
    """Only by what another model cannot change. The release decision itself comes later."""
    rule = config.rules.get(job.rule)
    if rule is None or rule.release == "review" or job.origin.labels:
        return True
    if job.state == JobState.REJECTED or EarlierDecisions(db, job, config.rules).rejections():
        return True
    carried = (each for each in job.result_findings if each.code is Code.CARRIED)
    return any(each.outcome is Outcome.HELD for each in (*job.input_findings, *carried))
