"""The first page: what needs attention, today's work, and each destination's state."""

from __future__ import annotations

import time
from collections import Counter
from datetime import date, datetime

from fastapi import APIRouter, Request, Response
from sqlalchemy import select
from sqlalchemy.orm import aliased

from agent.archive.states import Status
from agent.archive.tables import Job, Series
from agent.console.access import SignedIn
from agent.console.pages import render
from agent.monitoring.health import Health
from agent.monitoring.status import state_of, unreadable_files
from agent.reports.jobs import JobFilter, JobListing, list_job
from agent.reports.series import SeriesListing, list_series
from agent.reports.trail import recent_refusals

router = APIRouter()
MOST_ROWS = 10
WEEK_SECONDS = 7 * 86_400


@router.get("/")
def overview(request: Request, visitor: SignedIn) -> Response:
    health: Health = request.app.state.health
    config, week = health.live.config, time.time() - WEEK_SECONDS
    midnight = datetime.combine(date.today(), datetime.min.time())
    other = aliased(Job)
    retried = select(other.id).where(other.slot == Job.slot, other.id > Job.id).exists()
    wanting = {
        "held": JobFilter("held").query(),
        "refused": JobFilter("refused").query(),
        "failed": JobFilter("failed").query().where(Job.created_at > week, ~retried, ~Job.pulled),
    }
    stuck = Series.status.in_((Status.UNUSABLE, Status.WAITING)), Series.last_arrival > week
    with visitor.archive.reading() as db:
        jobs = {
            state: [list_job(job) for job in db.scalars(query.limit(MOST_ROWS + 1))]
            for state, query in wanting.items()
        }
        query = select(Series).where(*stuck, ~Series.pulled).order_by(Series.last_arrival.desc())
        series = [list_series(row) for row in db.scalars(query.limit(MOST_ROWS))]
        today = JobFilter(since=midnight).query().where(~Job.pulled).limit(MOST_ROWS)
        latest = [list_job(job) for job in db.scalars(today)]
        tally = Counter(
            db.scalars(select(Job.state).where(Job.created_at >= midnight.timestamp(), ~Job.pulled))
        )
        state, refusals = state_of(db, config), recent_refusals(db)
        problems = [*health.problems(), health.live.problem]
        problems += unreadable_files(db, config.hot_folders)[:MOST_ROWS]
    listed: list[JobListing | SeriesListing] = [
        *series,
        *latest,
        *(job for each in jobs.values() for job in each),
    ]
    visitor.lists("overview", (each.patient_key for each in listed))
    return render(
        request,
        "overview",
        problems=list(filter(None, problems)),
        refusals=refusals,
        wanting=jobs,
        most=MOST_ROWS,
        series=series,
        latest=latest,
        tally=tally,
        state=state,
        free_gb=visitor.archive.free_gb(),
    )
