"""Decide on a job. The decisions are the command line's own.

A form holds the job's version as its page showed it, so a decision is about what its maker saw.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from agent.console.auth.access import Reviewer
from agent.console.auth.forms import OUT_OF_DATE, Draft, OwnForm
from agent.console.templating import moment, render
from agent.console.views.job_page import job_for, job_page, version_of
from agent.jobs.actions import Actions, find_job
from agent.reports.listings.job_history import entries_of, last_decision
from pipelines.contract import InputError

router = APIRouter()
Verb = Literal["release", "reject", "resend", "retry", "cancel"]
DECIDING = threading.Lock()


@router.get("/jobs/{job_id}/retry")
def ask_about_retry(request: Request, user: Reviewer, job_id: int) -> Response:
    """A page of its own, so that it tells how things stand now, not when the job was opened."""
    job = job_for(user, job_id)
    actions = Actions(user.archive, request.app.state.health.live.config, user.actor)
    with user.archive.reading() as db:
        version = version_of(job, entries_of(db, job))
    try:
        effects = actions.effects_of_retry(job_id)
    except InputError as error:
        return job_page(request, user, job_id, problem=str(error), status=409)
    return render(request, "retry", job=job, effects=effects, job_version=version)


@router.post("/jobs/{job_id}/{verb}")
def decide(
    request: Request,
    user: Reviewer,
    is_own: OwnForm,
    draft: Draft,
    job_id: int,
    verb: Verb,
    job_version: Annotated[str, Form()] = "",
    structure: Annotated[list[str] | None, Form()] = None,
    reason: Annotated[str, Form(max_length=2000)] = "",
) -> Response:
    names = structure or []
    if not is_own:
        return job_page(request, user, job_id, draft, OUT_OF_DATE, 403)
    actions = Actions(user.archive, request.app.state.health.live.config, user.actor)
    form = job_id, verb, job_version, names, reason
    try:
        with DECIDING:  # so that a double click's second request gets the first one's answer
            if not (job_version and user.last_decision and user.last_decision[0] == form):
                require_unchanged(actions, job_id, job_version)
                user.last_decision = form, carry_out(actions, job_id, verb, names, reason)
            request.session["confirmation"], shown = user.last_decision[1]
    except InputError as error:
        return job_page(request, user, job_id, draft, str(error), 409)
    return RedirectResponse(f"/jobs/{shown}", 303)


def require_unchanged(actions: Actions, job_id: int, job_version: str) -> None:
    with actions.archive.reading() as db:
        job = find_job(db, job_id)
        entries = entries_of(db, job)
    if job_version in ("", version_of(job, entries)):
        return
    change = "it has a new finding"
    decision = last_decision(entries)
    if decision and not job_version.startswith(f"{decision.number}."):
        change = f"{decision.event} by {decision.actor} at {moment(decision.time)}"
    raise InputError(f"Nothing was done. The job has changed since you opened it: {change}.")


def carry_out(
    actions: Actions, job_id: int, verb: Verb, names: Sequence[str], reason: str
) -> tuple[str, int]:
    """Returns the confirmation, and the job to show next."""
    match verb:
        case "release":
            if not names:
                raise InputError("Tick at least one structure to release, or reject the result.")
            places = actions.release(job_id, names)
            confirmation = actions.confirmation("Released", job_id, places, names)
        case "reject":
            actions.reject(job_id, reason)
            confirmation = "Rejected. Nothing is sent."
        case "resend":
            confirmation = f"It will be sent again to {', '.join(actions.resend(job_id))}."
        case "retry":
            confirmation = "It is queued to be computed again."
            job_id = actions.retry(job_id).id
        case "cancel":
            actions.cancel(job_id)
            confirmation = "Cancelled."
    return confirmation, job_id
