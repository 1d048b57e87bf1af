"""Tell this session's forms from others, and keep what was typed in one that is not carried out."""

from __future__ import annotations

import secrets
from typing import Annotated

from fastapi import Depends, Form, Request
from starlette.datastructures import QueryParams

OUT_OF_DATE = "That form was from another session, so nothing was done. Check it, and try again."


def form_token(request: Request) -> str:
    if "token" not in request.session:
        request.session["token"] = secrets.token_urlsafe()
    return str(request.session["token"])


def is_own_form(request: Request, token: Annotated[str, Form()] = "") -> bool:
    return secrets.compare_digest(token.encode(), form_token(request).encode())


def is_from_elsewhere(request: Request) -> bool:
    """Whether the browser says that another site sent the form. If not, its session just ended."""
    return request.headers.get("sec-fetch-site") in ("cross-site", "same-site")


async def draft_in(request: Request) -> QueryParams:
    """The fields that were typed. None are kept from another site's form."""
    fields = [] if is_from_elsewhere(request) else (await request.form()).multi_items()
    return QueryParams([(key, str(value)) for key, value in fields if key != "token"])


OwnForm = Annotated[bool, Depends(is_own_form)]
Draft = Annotated[QueryParams, Depends(draft_in)]
