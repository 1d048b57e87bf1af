"""Signing in and out."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select

from agent.archive.tables import User
from agent.console.access import require_own_form
from agent.console.pages import render

router = APIRouter()
Typed = Annotated[str, Form(max_length=1000)]


def form(request: Request, status: int = 200, problem: str = "") -> Response:
    with request.app.state.door.archive.reading() as db:
        has_users = db.scalars(select(User.name).limit(1)).first() is not None
    return render(request, "sign-in", status, has_users=has_users, problem=problem)


@router.get("/sign-in")
def ask(request: Request) -> Response:
    return form(request)


@router.post("/sign-in", dependencies=[Depends(require_own_form)])
def sign_in(request: Request, name: Typed = "", password: Typed = "") -> Response:
    wanted = request.session.get("next", "/")  # the path of one of the console's own pages
    try:
        request.app.state.door.sign_in(request, name, password)
    except HTTPException as refusal:
        return form(request, refusal.status_code, refusal.detail)
    return RedirectResponse(wanted, 303)


@router.post("/sign-out", dependencies=[Depends(require_own_form)])
def sign_out(request: Request) -> Response:
    request.app.state.door.sign_out(request)
    return RedirectResponse("/sign-in", 303)
