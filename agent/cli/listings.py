"""What the commands that list patients share."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sized
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from agent.archive.store import Archive

AUDIT_AGAIN = timedelta(days=1)  # a script may ask every minute
WAIT_SECONDS = 2
Search = Annotated[
    str | None,
    typer.Option(
        metavar="WORDS",
        help="Search by name, ID or accession number, or by the day of the scan or of its arrival.",
    ),
]


def note_shown(archive: Archive, command: str, patient_keys: Iterable[str]) -> None:
    """Audit which patients were listed. A faulty index must not stop the list from being shown."""
    from sqlalchemy.exc import DBAPIError

    from agent.archive.access_log import note_listed
    from agent.archive.audit import current_user

    page = f"contourd {command}"
    try:
        note_listed(archive, current_user(), page, patient_keys, AUDIT_AGAIN, WAIT_SECONDS)
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        print(f"This list is not in the audit trail: {cause}.", file=sys.stderr)


def say_if_cut(rows: Sized, limit: int, as_json: bool) -> None:
    """Say that there are more. `rows` come from a query for one row more than the limit."""
    if len(rows) > limit:
        more = f"These are the newest {limit}. There are more: raise --limit to see them."
        print(more, file=sys.stderr if as_json else sys.stdout)
