"""Ask for commissioning reports, read them, and download them."""

from __future__ import annotations

from datetime import date
from mimetypes import guess_type
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Path, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import QueryParams

from agent.archive import audit, commissionings
from agent.archive.commissionings import Report, Wish
from agent.archive.model_store import Shelf
from agent.archive.tables import Commissioning
from agent.console.access import SignedIn, Visitor, is_own_form, require_reviewer
from agent.console.pages import render
from agent.console.report_run import ReportRun
from agent.reports.commissioning_files import FILES, STYLE, page

router = APIRouter(prefix="/commissioning")
Reviewer = Annotated[Visitor, Depends(require_reviewer)]
Number = Annotated[int, Path(ge=1, lt=2**31)]
Day = Annotated[date | None, Form()]


def own_run(request: Request, is_own: Annotated[bool, Depends(is_own_form)]) -> ReportRun:
    if not is_own:
        raise HTTPException(403, "That form is out of date. Go back, reload it, and try again.")
    run: ReportRun = request.app.state.report_run
    return run


Run = Annotated[ReportRun, Depends(own_run)]


@router.get("")
def reports(request: Request, visitor: SignedIn) -> Response:
    shelf, run = Shelf(visitor.archive.folder), request.app.state.report_run
    progress = {
        "is_running": run.is_running,
        "news": run.news,
    }  # first, so that no report is missed
    with visitor.archive.reading() as db:
        made, cases = commissionings.newest_first(db), commissionings.sizes(db)
    models = [(model.card, shelf.is_active(model)) for model in shelf.all()]
    draft = QueryParams(visitor.drafts.pop(router.prefix, ""))
    shown = {"reports": made, "cases": cases, "models": models, "draft": draft}
    return render(request, "commissioning", 200, **shown, **progress)


@router.post("")
def order(
    request: Request,
    visitor: Reviewer,
    run: Run,
    model: Annotated[list[str] | None, Form()] = None,
    patients: Annotated[str, Form()] = "",
    since: Day = None,
    until: Day = None,
) -> Response:
    shelf = Shelf(visitor.archive.folder)
    first, last = (f"{day:%Y%m%d}" if day else "" for day in (since, until))
    wish = Wish(
        models=tuple(shelf.named(name).card.name for name in model or ()),
        patient_ids=tuple(filter(None, map(str.strip, patients.splitlines()))),
        since=first,
        until=last,
    )
    run.start(request.app.state.health.live.path, visitor.actor, wish)
    return RedirectResponse(router.prefix, 303)


@router.post("/stop")
def stop(visitor: Reviewer, run: Run) -> Response:
    run.stop()
    return RedirectResponse(router.prefix, 303)


@router.get("/report.css")
def style() -> Response:
    return Response(STYLE, media_type="text/css")


@router.get("/{number}")
def show(request: Request, visitor: SignedIn, number: Number, identify: bool = False) -> Response:
    if identify:
        require_reviewer(request, visitor)
    report = audited(visitor, number, audit.REPORT_VIEWED, identify)
    links, here = {"All reports": router.prefix}, f"{router.prefix}/{number}"
    if visitor.may_decide:
        links |= {f"Download {name}": f"{here}/{name}{'?identify=1' * identify}" for name in FILES}
        if identify:
            links["Hide PatientIDs"] = here
        elif report.patient_keys:
            links["Show PatientIDs"] = f"{here}?identify=1"
    return HTMLResponse(page(report, identify, links))


@router.get("/{number}/{name}")
def download(visitor: Reviewer, number: Number, name: str, identify: bool = False) -> Response:
    if name not in FILES:
        raise HTTPException(404)
    content = FILES[name](audited(visitor, number, audit.REPORT_EXPORTED, identify), identify)
    saved = {"Content-Disposition": f'attachment; filename="report-{number}-{name}"'}
    return Response(content, media_type=guess_type(name)[0], headers=saved)


def audited(visitor: Visitor, number: int, event: audit.Event, identify: bool) -> Report:
    with visitor.archive.reading() as db:
        if not (row := db.get(Commissioning, number)):
            raise HTTPException(404, f"There is no report {number}.")
        report = commissionings.read(db, row)
    what = {"report": number, "identified": identify, "patients": report.patient_keys}
    audit.note(visitor.archive, event, visitor.actor, **what)
    return report
