"""A job's page: look at its contours, and decide. The decisions are the command line's own."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select

from agent.archive.integrity import is_sound
from agent.archive.states import JobState
from agent.archive.tables import Job, Review, Series
from agent.console.access import SignedIn, Visitor, require_own_form, require_reviewer
from agent.console.pages import render
from agent.console.viewer import Viewer, Window
from agent.jobs.actions import Actions, find_job
from agent.jobs.task import REPORT, report_in
from agent.reports import charts
from agent.reports.jobs import list_job
from pipelines.contract import InputError

router = APIRouter()
Verb = Literal["release", "reject", "resend", "retry", "cancel"]


def job_for(visitor: Visitor, job_id: int) -> Job:
    with visitor.archive.reading() as db:
        try:
            job = find_job(db, job_id)
        except InputError:
            raise HTTPException(404, f"There is no job {job_id}.") from None
    seen = Series(uid=job.series_uid, study_uid=job.series.study_uid, patient_key=job.patient_key)
    visitor.views(seen, job=job.id)
    return job


@router.get("/jobs/{job_id}")
def show(request: Request, visitor: SignedIn, job_id: int) -> Response:
    job_for(visitor, job_id)
    with visitor.archive.reading() as db:
        job = find_job(db, job_id)
        listed, reviews = list_job(job), db.scalars(select(Review).filter_by(job_id=job_id)).all()
        others = db.scalars(select(Job.id).where(Job.slot == job.slot, Job.id != job.id)).all()
    folder = visitor.archive.job_folder(job_id)
    report = is_sound(folder / REPORT, job.digests.get(REPORT)) and report_in(folder)
    curves = report and report.curves and charts.embedded(charts.curves(report.curves))
    is_reviewable = job.state == JobState.HELD or job.is_training_case
    values = {"reviews": reviews, "others": others, "curves": curves, "rejectable": is_reviewable}
    return render(request, "job", 200, job=listed, first=job.series, **values)


def viewer_of(request: Request, visitor: SignedIn, job_id: int) -> Viewer:
    viewer: Viewer = request.app.state.viewers.of(job_for(visitor, job_id))
    return viewer


Viewing = Annotated[Viewer, Depends(viewer_of)]


@router.get("/jobs/{job_id}/scan")
def scan(viewer: Viewing) -> dict[str, Any]:
    return viewer.describe()


@router.get("/jobs/{job_id}/slice")
def one_slice(
    viewer: Viewing,
    axis: Annotated[int, Query(ge=0, le=2)],
    index: Annotated[int, Query(ge=0)],
    window: Window,
    baseline: bool = False,
) -> dict[str, Any]:
    return viewer.cut(axis, index, window, baseline)


@router.post("/jobs/{job_id}/{verb}", dependencies=[Depends(require_own_form)])
def decide(
    request: Request,
    visitor: Annotated[Visitor, Depends(require_reviewer)],
    job_id: int,
    verb: Verb,
    structure: Annotated[list[str] | None, Form()] = None,
    reason: Annotated[str, Form(max_length=2000)] = "",
) -> Response:
    actions = Actions(visitor.archive, request.app.state.health.live.config, visitor.actor)
    match verb:
        case "release":
            if not structure:
                raise InputError("Tick at least one structure to release, or reject the result.")
            said = (
                f"Released to {', '.join(actions.release(job_id, structure)) or 'no destination'}."
            )
        case "reject":
            actions.reject(job_id, reason)
            said = "Rejected. Nothing is sent."
        case "resend":
            said = f"It will be sent again to {', '.join(actions.resend(job_id))}."
        case "retry":
            said, job_id = f"This job retries job {job_id}.", actions.retry(job_id).id
        case "cancel":
            actions.cancel(job_id)
            said = "Cancelled."
    request.session["said"] = said
    return RedirectResponse(f"/jobs/{job_id}", 303)
