"""When a job is retried, point the verdicts and joined jobs that name it to the new job."""

from __future__ import annotations

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from agent.archive.states import JobState
from agent.archive.tables import Job, Series


def drawn_in(job: Job) -> str:
    return f"Its structures are drawn in job {job.id}, with the rest of the set."


def hand_over(db: Session, retry: Job) -> Job:
    """Take over the verdicts that led to any earlier attempt, and the jobs that joined it."""
    attempts = set(db.scalars(select(Job.id).filter_by(identity=retry.identity)))
    rules = {retry.rule, *retry.origin.guests}
    for series in db.scalars(select(Series).filter_by(study_uid=retry.series.study_uid)).all():
        series.verdicts = [
            each.model_copy(update={"job": retry.id})
            if each.job in attempts and each.rule in rules
            else each
            for each in series.verdicts
        ]
    is_part = Job.identity.in_([part.identity for part in retry.origin.guests.values()])
    db.execute(
        update(Job).where(is_part, Job.state == JobState.JOINED).values(reason=drawn_in(retry))
    )
    return retry
