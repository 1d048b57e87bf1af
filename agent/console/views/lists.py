"""The pages that list things: jobs, series, agreement, models and the audit trail."""

from __future__ import annotations

from dataclasses import replace

from fastapi import APIRouter, Request, Response
from sqlalchemy import select

from agent.archive.models.approval import on_probation
from agent.archive.models.store import ModelStore
from agent.archive.patients import keys_of_patient
from agent.archive.states import Purpose, Status
from agent.archive.tables import Job, Patient, Series, User
from agent.config.plugins import pipelines_in_use
from agent.console.auth.access import SignedIn
from agent.console.templating import PageNumber, Search, midnight, paged, render
from agent.inputs.models import advice_on
from agent.reports.agreement.monthly import (
    agreement_by_month,
    dice_by_month,
    in_groups,
    numbered_notes,
)
from agent.reports.agreement.sparklines import sparklines_of
from agent.reports.listings.audit import (
    Sought,
    list_entry,
    patients_shown,
    recent_refusals,
    sought_by,
    trail_of,
)
from agent.reports.listings.jobs import STATES, JobFilter, list_job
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
    values = {"page": found, "q": q, "state": state, "states": STATES, "no_pulled": no_pulled}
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
    groups = [
        (group, own, {name: sparklines_of(each) for name, each in dice_by_month(own).items()})
        for group, own in in_groups(rows).items()
    ]
    return render(request, "agreement", groups=groups, numbered_notes=numbered_notes)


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
    request: Request,
    user: SignedIn,
    q: Search = "",
    patient: Search = "",
    by: Search = "",
    page: PageNumber = 1,
) -> Response:
    """The audit trail. `patient` is a patient's random key, `q` a search, and `by` a user."""
    problem = None
    with user.archive.reading() as db:
        try:
            sought = sought_by(db, "" if patient else q, by)
        except InputError as error:
            sought, problem = Sought(patients=[]), str(error)
        if patient:
            own = db.scalars(select(Patient).where(Patient.key.in_(keys_of_patient(patient))))
            sought = replace(sought, patients=own.all())
        found = paged(db, trail_of(db, sought), page)
        accounts = db.scalars(select(User.name).order_by(User.name)).all()
    entries = [list_entry(entry, name, text, sought.patients) for entry, name, text in found.rows]
    user.record_listing("audit", patients_shown(entries, sought.patients))
    form = {"q": q, "patient": patient, "by": by, "accounts": accounts}
    return render(
        request, "audit", 200, entries=entries, page=found, sought=sought, problem=problem, **form
    )
