"""Keep what names a job true when that job is computed again."""

from __future__ import annotations

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from agent.archive.states import JobState
from agent.archive.tables import Job, Series


def drawn_in(host: Job) -> str:
    return f"Its structures are drawn in job {host.id}, with the rest of the set."


def hand_over(db: Session, retry: Job) -> Job:
    """From all earlier attempts: the verdicts of each series that led to them, and the guests."""
    attempts = set(db.scalars(select(Job.id).filter_by(identity=retry.identity)))
    rules = {retry.rule, *retry.origin.guests}
    for series in db.scalars(select(Series).filter_by(study_uid=retry.series.study_uid)).all():
        series.verdicts = [
            each.model_copy(update={"job": retry.id})
            if each.job in attempts and each.rule in rules
            else each
            for each in series.verdicts
        ]
    guests = Job.identity.in_([guest.identity for guest in retry.origin.guests.values()])
    db.execute(
        update(Job).where(guests, Job.state == JobState.JOINED).values(reason=drawn_in(retry))
    )
    return retry
