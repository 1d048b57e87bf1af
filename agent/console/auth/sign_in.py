"""Signing in and out. The form keeps the page that was wanted, and what was typed on it."""

from __future__ import annotations

import re
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, RedirectResponse
from pydantic import BaseModel, field_validator
from starlette.background import BackgroundTask

from agent.archive.accounts import name_at_sign_in
from agent.console.auth.access import ConsoleSessions
from agent.console.auth.forms import OwnForm, draft_in, is_from_elsewhere
from agent.console.templating import render
from agent.dicom.frame_pixels import start_decoder

router = APIRouter()
Typed = Annotated[str, Form(max_length=1000)]
OWN_PAGE = re.compile(r"/(?!sign-|static)([a-z][\w/-]*)?(\?[!-~]*)?", re.ASCII)


class InterruptedRequest(BaseModel):
    """The page to return to, and the encoded fields of a form that was sent from it."""

    page: str = "/"
    draft: str = ""

    @field_validator("page")
    @classmethod
    def of_this_console(cls, page: str) -> str:
        return page if OWN_PAGE.fullmatch(page) else "/"


def form(
    request: Request,
    interrupted: InterruptedRequest,
    status: int = 200,
    problem: str = "",
    name: str = "",
) -> Response:
    has_users = request.app.state.sessions.authenticator.knows_anyone()
    values = {"interrupted": interrupted, "has_users": has_users, "problem": problem, "name": name}
    return render(request, "sign-in", status, **values)


async def require_sign_in(request: Request, _: Exception) -> Response:
    """Answer a request from someone who is not signed in.

    A form is posted to its page or to an action below it, so its page is found from the address.
    """
    if request.headers.get("accept") == "application/json":
        return JSONResponse({"error": "Your session has ended."}, 401)
    if request.method != "POST":
        page = f"{request.url.path}?{request.url.query}".removesuffix("?")
        return RedirectResponse(f"/sign-in?{urlencode({'next': page})}", 303)
    draft = str(await draft_in(request))
    interrupted = InterruptedRequest(
        page=request.url.path.rpartition("/")[0] or request.url.path, draft=draft
    )
    problem = (
        "Your session had ended, so nothing was done. Sign in to find the form as you left it."
    )
    return await run_in_threadpool(form, request, interrupted, 401, problem)


def interrupted_request(
    page: Annotated[str, Form()] = "/", draft: Annotated[str, Form()] = ""
) -> InterruptedRequest:
    return InterruptedRequest(page=page, draft=draft)


@router.get("/sign-in")
def show_form(request: Request, page: Annotated[str, Query(alias="next")] = "/") -> Response:
    return form(request, InterruptedRequest(page=page))


@router.post("/sign-in")
def sign_in(
    request: Request,
    interrupted: Annotated[InterruptedRequest, Depends(interrupted_request)],
    is_own: OwnForm,
    name: Typed = "",
    password: Typed = "",
) -> Response:
    sessions: ConsoleSessions = request.app.state.sessions
    if is_own:
        try:
            sessions.sign_in(request, name, password)
        except HTTPException as refusal:
            return form(request, interrupted, refusal.status_code, refusal.detail, name)
    elif is_from_elsewhere(request):
        raise HTTPException(
            403, "That form did not come from this console. Reload the page, and try again."
        )
    # Signing in spends the token, so a second click or another tab is already signed in.
    user = sessions.admit(request)
    if not user or not (is_own or user.account.name == name_at_sign_in(name)):
        return form(request, interrupted, 403, "That form was out of date. Try again.", name)
    user.drafts[interrupted.page] = interrupted.draft
    return RedirectResponse(interrupted.page, 303, background=BackgroundTask(start_decoder))


@router.post("/sign-out")
def sign_out(request: Request, is_own: OwnForm) -> Response:
    """A page from an earlier session may sign out too."""
    if not is_own and is_from_elsewhere(request):
        raise HTTPException(
            403, "That form did not come from this console. Reload the page, and try again."
        )
    request.app.state.sessions.sign_out(request)
    return RedirectResponse("/sign-in", 303)
