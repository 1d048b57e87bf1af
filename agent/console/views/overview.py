"""The first page: what needs attention, today's work, and each destination's state."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response
from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from agent.archive.states import Purpose, Status
from agent.archive.tables import Job, Series
from agent.console.auth.access import SignedIn
from agent.console.templating import midnight, render
from agent.monitoring.attention import FAILED_FOR_SECONDS, needing_attention, page_of
from agent.monitoring.health import Health
from agent.monitoring.status import state_of, unreadable_files
from agent.reports.listings.audit import recent_refusals
from agent.reports.listings.jobs import JobFilter, JobListing, list_job
from agent.reports.listings.scanners import RECENT_DAYS, passed_over
from agent.reports.listings.series import SeriesListing, in_runs, list_series, series_query

router = APIRouter()
MOST_ROWS = 10
LONGEST_RUN = 40  # series to read for a row, as a run's time points share one
WEEK_SECONDS = 7 * 86_400


@dataclass(frozen=True)
class Excerpt:
    """The newest `rows` of a list that has `count`. The whole list is at `path`."""

    rows: Sequence[JobListing | SeriesListing]
    count: int
    path: str


def count_of(db: Session, query: Select[Any]) -> int:
    return db.scalar(select(func.count()).select_from(query.order_by(None).subquery())) or 0


def some_jobs(db: Session, query: Select[Job], path: str) -> Excerpt:
    listed = [list_job(job) for job in db.scalars(query.limit(MOST_ROWS))]
    return Excerpt(listed, count_of(db, query), path)


def stuck_series(db: Session, status: Status, since: float) -> Excerpt:
    query = series_query().where(
        Series.status == status, Series.last_arrival > since, Series.purpose != Purpose.COHORT
    )
    runs = in_runs(map(list_series, db.scalars(query.limit(MOST_ROWS * LONGEST_RUN))))
    listed = [each for run in runs[:MOST_ROWS] for each in run]
    return Excerpt(listed, count_of(db, query), f"/series?state={status}&no_pulled=1")


@router.get("/")
def overview(request: Request, user: SignedIn) -> Response:
    health: Health = request.app.state.health
    config = health.live.config
    week = time.time() - WEEK_SECONDS
    waiting = needing_attention(time.time() - FAILED_FOR_SECONDS)
    problems = [*health.problems(), *health.warnings(), health.live.problem]
    with user.archive.reading() as db:
        jobs = {word: some_jobs(db, each, page_of(word)) for word, each in waiting.items()}
        series = {each: stuck_series(db, each, week) for each in (Status.UNUSABLE, Status.WAITING)}
        todays = JobFilter(since=midnight()).query().where(~Job.pulled)
        latest = some_jobs(db, todays, "/jobs?today=1&no_pulled=1")
        values = {
            "tally": Counter(db.scalars(select(todays.subquery().c.state))),
            "state": state_of(db, config),
            "passed_over": passed_over(db, config.simulators),
            "recent_days": RECENT_DAYS,
            "refusals": recent_refusals(db),
            "unreadable": unreadable_files(db, config.hot_folders),
            "problems": list(filter(None, problems)),
            "free_gb": user.archive.free_gb(),
        }
    shown = latest, *jobs.values(), *series.values()
    user.record_listing("overview", (row.patient_key for each in shown for row in each.rows))
    return render(request, "overview", 200, jobs=jobs, series=series, latest=latest, **values)
