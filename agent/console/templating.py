"""Fill a template. Every value in one is escaped."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Query, Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from sqlalchemy import Select
from sqlalchemy.orm import Session

from agent import NOTICE, VERSION
from agent.common.escaping import printable
from agent.common.structure_names import shade_of
from agent.console import assets
from agent.console.auth.forms import form_token
from agent.reports.listings.answers import in_words
from agent.reports.listings.audit_wording import gist_of_entry
from agent.reports.listings.jobs import change_of, gist_of_job, volume_of
from agent.reports.listings.patient_names import as_written
from agent.reports.listings.search import MOST_CHARACTERS
from agent.reports.listings.series import gist_of_series, in_runs, jobs_of

Row = TypeVar("Row")
PAGE_ROWS = 50
PageNumber = Annotated[int, Query(ge=1, le=10**6)]
Search = Annotated[str, Query(max_length=MOST_CHARACTERS)]
TONES = {
    "good": "ok released sent routed baseline review dose accepted active confirmed",
    "wait": "held waiting sending paused shadow shadowed queued running arriving edited awaited "
    "waiting-to-be-sent will-be-tried-again partly-sent not-sent",
    "bad": "failed refused unusable failing unconfirmed overdue",
}


@dataclass(frozen=True)
class Page(Generic[Row]):
    """One page of a list. It has no total, since counting is slower than listing."""

    rows: Sequence[Row]
    number: int
    has_more: bool


def paged(db: Session, query: Select[*tuple[Any, ...]], number: int) -> Page[Any]:
    rows = db.execute(query.offset((number - 1) * PAGE_ROWS).limit(PAGE_ROWS + 1)).all()
    return Page(rows[:PAGE_ROWS], number, len(rows) > PAGE_ROWS)


def midnight() -> datetime:
    return datetime.combine(date.today(), datetime.min.time())


def moment(stamp: str | float | None) -> str:
    if not stamp:
        return ""
    at = datetime.fromisoformat(stamp) if isinstance(stamp, str) else datetime.fromtimestamp(stamp)
    return f"{at.astimezone():%Y-%m-%d %H:%M}"


def day(dicom_date: str) -> str:
    return re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", dicom_date) or "no date"


def span(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60))
    counted = (f"{seconds // size:.0f} {unit}" for unit, size in units if seconds >= 2 * size)
    return next(counted, "a minute")


def shown(value: object) -> object:
    """Control characters could hide or reverse the text around them."""
    if value is None:
        return ""
    return printable(value) if type(value) is str else value


def tone_of(state: str) -> str:
    """The style of a state's badge."""
    for tone, states in TONES.items():
        if state.replace(" ", "-") in states.split():
            return tone
    return "plain"


TEMPLATES = Environment(
    loader=PackageLoader("agent.console"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=shown,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals |= {"notice": NOTICE, "version": VERSION, "static": assets.ADDRESS}
TEMPLATES.filters |= {
    "moment": moment,
    "day": day,
    "in_words": in_words,
    "span": span,
    "shade": shade_of,
    "person": as_written,
    "tone": tone_of,
    "job_gist": gist_of_job,
    "series_gist": gist_of_series,
    "runs": in_runs,
    "jobs": jobs_of,
    "details": gist_of_entry,
    "volume": volume_of,
    "change": change_of,
}


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    common = {
        "request": request,
        "user": getattr(request.state, "user", None),
        "token": form_token(request),
        "confirmation": request.session.pop("confirmation", None),
    }
    return HTMLResponse(TEMPLATES.get_template(f"{template}.html").render(common | values), status)
