"""The pages that list things: jobs, series, agreement, models and the audit trail."""

from __future__ import annotations

from collections.abc import Sequence

from fastapi import APIRouter, Request, Response
from sqlalchemy import select

from agent.archive.models.approval import on_probation
from agent.archive.models.store import ModelStore
from agent.archive.states import JobState, Purpose, Status
from agent.archive.tables import Job, Patient, Series
from agent.config.plugins import pipelines_in_use
from agent.console.auth.access import SignedIn
from agent.console.templating import PageNumber, Search, midnight, paged, render
from agent.inputs.models import advice_on
from agent.reports import charts
from agent.reports.agreement.monthly import agreement_by_month, dice_by_month
from agent.reports.listings.audit import (
    list_entry,
    patients_shown,
    recent_refusals,
    trail_of,
    whose_trail,
)
from agent.reports.listings.jobs import UNCONFIRMED, UNDELIVERED, JobFilter, list_job
from agent.reports.listings.search import jobs_matching
from agent.reports.listings.series import list_series, series_query
from pipelines.contract import InputError

router = APIRouter()


@router.get("/jobs")
def jobs(
    request: Request,
    user: SignedIn,
    q: Search = "",
    state: str = "",
    today: bool = False,
    no_pulled: bool = False,
    page: PageNumber = 1,
) -> Response:
    query = jobs_matching(JobFilter(state, since=midnight() if today else None).query(), q)
    if no_pulled:
        query = query.where(~Job.pulled)
    with user.archive.reading() as db:
        found = paged(db, query, page)
        listed = [list_job(job) for (job,) in found.rows]
    user.record_listing("jobs", (each.patient_key for each in listed))
    states = [*JobState, *UNDELIVERED, UNCONFIRMED]
    values = {"page": found, "q": q, "state": state, "states": states, "no_pulled": no_pulled}
    return render(request, "jobs", 200, jobs=listed, today=today, **values)


@router.get("/series")
def series(
    request: Request,
    user: SignedIn,
    q: Search = "",
    state: str = "",
    no_pulled: bool = False,
    page: PageNumber = 1,
) -> Response:
    query = series_query(q)
    if state:
        query = query.where(Series.status == state)
    if no_pulled:
        query = query.where(Series.purpose != Purpose.COHORT)
    with user.archive.reading() as db:
        found = paged(db, query, page)
        listed = [list_series(row) for (row,) in found.rows]
        refusals = [] if listed else recent_refusals(db)
    user.record_listing("series", (each.patient_key for each in listed))
    values = {"page": found, "q": q, "state": state, "states": list(Status), "no_pulled": no_pulled}
    return render(request, "series", 200, series=listed, refusals=refusals, **values)


@router.get("/agreement")
def agreement(request: Request, user: SignedIn) -> Response:
    with user.archive.reading() as db:
        rows = agreement_by_month(db)
    lines = dice_by_month(rows)
    pictures = {
        name: charts.embedded(charts.by_month(each, "Dice")) for name, each in lines.items()
    }
    return render(request, "agreement", rows=rows, charts=pictures)


@router.get("/models")
def models(request: Request, user: SignedIn) -> Response:
    model_store = ModelStore(user.archive.folder)
    with user.archive.reading() as db:
        untried = on_probation(db, [model.version for model in model_store.all()])
    listed = [(m.card, model_store.is_active(m), m.version in untried) for m in model_store.all()]
    pipelines = pipelines_in_use(request.app.state.health.live.config).values()
    listed.sort(key=lambda each: not each[1])
    return render(request, "models", models=listed, advice=advice_on(pipelines, model_store))


@router.get("/audit")
def trail(
    request: Request, user: SignedIn, q: Search = "", patient: Search = "", page: PageNumber = 1
) -> Response:
    """The audit trail. `patient` is a patient's random key, and `q` is a search."""
    asked: Sequence[Patient] | None = None
    problem = None
    with user.archive.reading() as db:
        if patient:
            asked = db.scalars(select(Patient).filter_by(key=patient)).all()
        elif q.strip():
            try:
                asked = whose_trail(db, q)
            except InputError as error:
                asked = []
                problem = str(error)
        found = paged(db, trail_of(asked), page)
    entries = [list_entry(entry, name, remark, asked) for entry, name, remark in found.rows]
    user.record_listing("audit", patients_shown(entries, asked))
    return render(request, "audit", entries=entries, page=found, q=q, asked=asked, problem=problem)
