"""What the commands that list patients share."""

from __future__ import annotations

from collections.abc import Iterable, Sized
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.terminal import say

if TYPE_CHECKING:
    from agent.archive.store import Archive

AUDIT_AGAIN = timedelta(days=1)  # a script may ask every minute
Search = Annotated[
    str | None, typer.Option(metavar="WORDS", help="A name, ID, date or accession number.")
]


def note_shown(archive: Archive, command: str, patient_keys: Iterable[str]) -> None:
    from agent.archive.audit import current_user
    from agent.archive.sights import note_listed

    note_listed(archive, current_user(), f"contourd {command}", patient_keys, AUDIT_AGAIN)


def say_if_cut(rows: Sized, limit: int) -> None:
    """Of a query for one row more than the limit."""
    if len(rows) > limit:
        say(f"These are the newest {limit}. There are more: raise --limit to see them.")
