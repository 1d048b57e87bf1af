"""Tell the jobs that exist only because a cohort was pulled from those that someone awaits."""

from __future__ import annotations

import time
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.jobs.orders import Order
from agent.archive.states import JobState, Purpose
from agent.archive.tables import Fetch, Instance, Job, Series

LAST_IN_LINE = 10**6  # beyond any study's age in days
CURRENT_SECONDS = 86_400


def marked(db: Session, order: Order) -> Order:
    if not is_pulled_work(db, order):
        return order
    return replace(order, pulled=True, priority=order.priority + LAST_IN_LINE)


def is_pulled_work(db: Session, order: Order) -> bool:
    """A job on a pulled scan, or one that a pulled object has set off on another."""
    scan = db.get_one(Series, order.series_uid)
    if scan.purpose == Purpose.COHORT:
        return True
    files = [file for each in order.inputs.values() for file in each]
    used = select(Instance.series_uid).where(Instance.id.in_(files))
    last = select(Series.purpose).where(Series.uid.in_(used)).order_by(Series.last_arrival.desc())
    return db.scalars(last).first() == Purpose.COHORT and not is_owed_a_result(db, scan, order.slot)


def is_owed_a_result(db: Session, scan: Series, slot: str) -> bool:
    """A pull may bring the very prior that a current patient's scan would have had fetched."""
    fetch = db.get(Fetch, scan.uid)
    searching = fetch if fetch and fetch.due_at else None
    own = select(Job.state).filter_by(slot=slot, pulled=False).order_by(Job.id.desc())
    if state := db.scalars(own).first():
        return state == JobState.WITHDRAWN or bool(searching and not searching.tries)
    return bool(searching) or time.time() - scan.last_arrival < CURRENT_SECONDS
