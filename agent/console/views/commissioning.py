"""Ask for commissioning reports, read them, and download them."""

from __future__ import annotations

from collections.abc import Collection
from datetime import date
from mimetypes import guess_type
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Path, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import QueryParams

from agent.archive import audit
from agent.archive.models import commissioning
from agent.archive.models.commissioning import CommissioningReport, ReportScope
from agent.archive.models.store import ModelStore
from agent.archive.tables import Commissioning
from agent.console import assets
from agent.console.auth.access import ConsoleUser, Reviewer, SignedIn, require_reviewer
from agent.console.auth.forms import OUT_OF_DATE, Draft, OwnForm
from agent.console.templating import render
from agent.console.views.commissioning_process import ReportRun
from agent.intake.cohorts.id_list import NO_ROW, bare, keyword_of
from agent.reports.agreement.commissioning_files import FILES, STYLE, page
from agent.reports.agreement.commissioning_scans import look_up_scans
from pipelines.contract import InputError

router = APIRouter(prefix="/commissioning")
Number = Annotated[int, Path(ge=1, lt=2**31)]
Typed = Annotated[str, Form()]


def listing(
    request: Request, user: ConsoleUser, draft: QueryParams, problem: str = "", status: int = 200
) -> Response:
    """A `draft` is an order that was not carried out. The form is filled from it."""
    model_store = ModelStore(user.archive.folder)
    run = run_of(request)
    # Before the list, so that a report that ends meanwhile is not missed.
    progress = {"is_running": run.is_running, "news": run.news}
    with user.archive.reading() as db:
        made = commissioning.newest_first(db)
        cases = commissioning.sizes(db)
    models = [(model.card, model_store.is_active(model)) for model in model_store.all()]
    shown = {"reports": made, "cases": cases, "models": models, "draft": draft, "problem": problem}
    return render(request, "commissioning", status, **shown, **progress)


def run_of(request: Request) -> ReportRun:
    run: ReportRun = request.app.state.report_run
    return run


@router.get("")
def reports(request: Request, user: SignedIn) -> Response:
    draft = QueryParams(user.drafts.pop(router.prefix, ""))
    return listing(request, user, draft or run_of(request).failed_order_of(user.actor))


@router.post("")
def order(
    request: Request,
    user: Reviewer,
    is_own: OwnForm,
    draft: Draft,
    model: Annotated[list[str] | None, Form()] = None,
    patients: Typed = "",
    since: Typed = "",
    until: Typed = "",
) -> Response:
    if not is_own:
        return listing(request, user, draft, OUT_OF_DATE, 403)
    model_store = ModelStore(user.archive.folder)
    with user.archive.reading() as db:
        known = commissioning.stored_patient_ids(db)
    try:
        scope = ReportScope(
            models=tuple(model_store.named(name).card.name for name in model or ()),
            patient_ids=patient_ids_in(patients, known),
            since=dicom_day(since),
            until=dicom_day(until),
        )
        scope.require_patients_among(known)
        run_of(request).start(request.app.state.health.live.path, user.actor, scope, draft)
    except InputError as error:
        return listing(request, user, draft, str(error), 409)
    return RedirectResponse(router.prefix, 303)


def patient_ids_in(typed: str, known: Collection[str]) -> tuple[str, ...]:
    """One a line, perhaps pasted from a spreadsheet with its heading and its empty cells."""
    ids = []
    for line in map(str.strip, typed.splitlines()):
        cell = line if line in known else bare(line.strip(",;"))
        is_no_id = NO_ROW.fullmatch(cell) or keyword_of(cell) == "PatientID"
        if cell and (cell in known or not is_no_id):
            ids.append(cell)
    if typed.strip() and not ids:  # an empty list would mean every patient
        raise InputError("The list holds no PatientID. Give some, or leave it empty.")
    return tuple(ids)


def dicom_day(typed: str) -> str:
    if not typed:
        return ""
    try:
        return date.fromisoformat(typed).isoformat().replace("-", "")
    except ValueError:
        raise InputError(f"{typed} is not a date. Write it as 2025-12-31.") from None


@router.post("/stop")
def stop(request: Request, user: Reviewer, is_own: OwnForm) -> Response:
    if not is_own:
        return listing(request, user, QueryParams(), OUT_OF_DATE, 403)
    run_of(request).stop()
    return RedirectResponse(router.prefix, 303)


@router.get("/report.css")
def style() -> Response:
    return Response(STYLE, media_type="text/css")


@router.get("/{number}")
def show(request: Request, user: SignedIn, number: Number, identify: bool = False) -> Response:
    if identify:
        require_reviewer(request, user)
    report = audited(user, number, audit.REPORT_VIEWED, identify)
    links = {"All reports": router.prefix}
    here = f"{router.prefix}/{number}"
    if user.may_decide:
        query = "?identify=1" if identify else ""
        links |= {f"Download {name}": f"{here}/{name}{query}" for name in FILES}
        if identify:
            links["Hide PatientIDs"] = here
        elif report.patient_keys:
            links["Show PatientIDs"] = f"{here}?identify=1"
    icon = f"{assets.ADDRESS}/icon.svg"
    return HTMLResponse(page(report, identify, links, icon, links_cases=user.may_decide))


@router.get("/{number}/{name}")
def download(user: Reviewer, number: Number, name: str, identify: bool = False) -> Response:
    if name not in FILES:
        raise HTTPException(404)
    content = FILES[name](audited(user, number, audit.REPORT_EXPORTED, identify), identify)
    saved = {"Content-Disposition": f'attachment; filename="report-{number}-{name}"'}
    return Response(content, media_type=guess_type(name)[0], headers=saved)


def audited(
    user: ConsoleUser, number: int, event: audit.Event, identify: bool
) -> CommissioningReport:
    with user.archive.reading() as db:
        row = db.get(Commissioning, number)
        if row is None:
            raise HTTPException(404, f"There is no report {number}.")
        report = commissioning.read(db, row)
        look_up_scans(db, report.cases)
    details = {"report": number, "identified": identify, "patients": report.patient_keys}
    audit.note(user.archive, event, user.actor, **details)
    return report
