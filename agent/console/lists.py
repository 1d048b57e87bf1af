"""The pages that list things: jobs, series, agreement, models and the audit trail."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from agent.archive import audit
from agent.archive.model_store import Shelf
from agent.archive.probation import on_probation
from agent.archive.states import JobState, Status
from agent.archive.store import of_patient
from agent.archive.tables import AuditEntry, Job, Series
from agent.config.plugins import pipelines_in_use
from agent.console.access import SignedIn
from agent.console.pages import PageNumber, Search, paged, render
from agent.inputs.models import advice_on
from agent.reports import charts
from agent.reports.agreement import agreement_by_month, dice_by_month
from agent.reports.jobs import UNDELIVERED, JobFilter, list_job
from agent.reports.series import list_series, matching, series_query
from agent.reports.trail import list_entry, recent_refusals

router = APIRouter()


@router.get("/jobs")
def jobs(
    request: Request, visitor: SignedIn, q: Search = "", state: str = "", page: PageNumber = 1
) -> Response:
    query = JobFilter(state).query()
    if q.strip():
        query = query.join(Job.series).where(*matching(q, Job.rule))
    with visitor.archive.reading() as db:
        found = paged(db, query, page)
        listed = [list_job(job) for (job,) in found.rows]
    visitor.lists("jobs", (each.patient_key for each in listed))
    states = [*JobState, *UNDELIVERED]
    return render(request, "jobs", jobs=listed, page=found, q=q, state=state, states=states)


@router.get("/series")
def series(
    request: Request, visitor: SignedIn, q: Search = "", state: str = "", page: PageNumber = 1
) -> Response:
    query = series_query().where(*matching(q), *([Series.status == state] if state else []))
    with visitor.archive.reading() as db:
        found = paged(db, query, page)
        listed = [list_series(row) for (row,) in found.rows]
        refusals = [] if listed else recent_refusals(db)
    visitor.lists("series", (each.patient_key for each in listed))
    values = {"page": found, "q": q, "state": state, "states": list(Status)}
    return render(request, "series", 200, series=listed, refusals=refusals, **values)


@router.get("/agreement")
def agreement(request: Request, visitor: SignedIn) -> Response:
    with visitor.archive.reading() as db:
        rows = agreement_by_month(db)
    lines = dice_by_month(rows)
    pictures = {
        name: charts.embedded(charts.by_month(each, "Dice")) for name, each in lines.items()
    }
    return render(request, "agreement", rows=rows, charts=pictures)


@router.get("/models")
def models(request: Request, visitor: SignedIn) -> Response:
    shelf = Shelf(visitor.archive.folder)
    with visitor.archive.reading() as db:
        untried = on_probation(db, [model.version for model in shelf.all()])
    listed = [(m.card, shelf.is_active(m), m.version in untried) for m in shelf.all()]
    pipelines = pipelines_in_use(request.app.state.health.live.config).values()
    listed.sort(key=lambda each: not each[1])
    return render(request, "models", models=listed, advice=advice_on(pipelines, shelf))


@router.get("/audit")
def trail(request: Request, visitor: SignedIn, q: Search = "", page: PageNumber = 1) -> Response:
    query = audit.annotated().where(*of_patient(q.strip())).order_by(AuditEntry.number.desc())
    with visitor.archive.reading() as db:
        found = paged(db, query, page)
    entries = [list_entry(*row) for row in found.rows]
    visitor.lists("audit", (each.patient for each in entries))
    return render(request, "audit", entries=entries, page=found, q=q)
