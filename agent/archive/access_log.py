"""Audit which patients a list has shown. One entry names them all, and is in each one's trail."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta

from sqlalchemy import ColumnElement, or_, select, union_all
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.store import Archive
from agent.archive.tables import AuditEntry

MOST_RECENT = 2000


def note_listed(
    archive: Archive,
    actor: str,
    page: str,
    keys: Iterable[str | None],
    again: timedelta,
    wait_seconds: float | None = None,
) -> None:
    """Leaves out those whom this actor was shown within `again`, so that a reload adds nothing."""
    new = {key for key in keys if key}
    if not new:
        return
    with archive.reading() as db:
        for entry in recent_entries(db, [audit.LISTED], again):
            if entry.actor == actor:
                new -= set(entry.details["patients"])
    if new:
        with archive.writing(wait_seconds) as db:
            audit.record(db, audit.LISTED, actor, page=page, patients=sorted(new))


def about(keys: Collection[str]) -> ColumnElement[bool]:
    """The entries of some patients, with those whose details name one of them by key."""
    numbers = select(AuditEntry.number)
    patient_key = AuditEntry.patient_key
    named = or_(False, *(AuditEntry.body.contains(f'"{key}"') for key in keys))
    return AuditEntry.number.in_(
        union_all(numbers.where(patient_key.in_(keys)), numbers.where(patient_key.is_(None), named))
    )


def last_entry_before(db: Session, moment: datetime) -> int:
    """Its number, found by bisection, since the time has no column."""

    def time_after(number: int) -> str:
        later = select(AuditEntry.body).where(AuditEntry.number > number)
        body = db.scalars(later.order_by(AuditEntry.number).limit(1)).one()
        return body.partition('"time": "')[2]

    return bisect(range(audit.length(db)), moment.astimezone(UTC).isoformat(), key=time_after)


def recent_entries(db: Session, events: Iterable[audit.Event], age: timedelta) -> list[audit.Entry]:
    """The newest first. A damaged one is left out, so that it stops no list."""
    older = last_entry_before(db, datetime.now(UTC) - age)
    kinds = (AuditEntry.body.contains(f'"event": "{event.name}"') for event in events)
    query = select(AuditEntry).where(AuditEntry.number > older, or_(*kinds))
    rows = db.scalars(query.order_by(AuditEntry.number.desc()).limit(MOST_RECENT))
    return [each for each in map(audit.entry_in, rows) if each.event != audit.UNREADABLE.name]
