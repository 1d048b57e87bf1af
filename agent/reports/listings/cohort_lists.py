"""How far the pulling of a cohort has come."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.tables import Patient, PullEntry
from agent.common.record import Record


class EntryListing(Record):
    """Its fields are the keys of `pull --json`."""

    by: str
    value: str
    state: str
    series_found: int
    series_here: int
    message: str


def list_entries(db: Session, only: Sequence[int] | None = None) -> list[EntryListing]:
    query = select(PullEntry).order_by(PullEntry.id)
    return [
        EntryListing(
            by=each.keyword,
            value=each.value,
            state=each.state,
            series_found=each.found,
            series_here=each.here,
            message=each.message,
        )
        for each in db.scalars(query if only is None else query.where(PullEntry.id.in_(only)))
    ]


def patients_in(db: Session, only: Sequence[int] | None = None) -> Sequence[str]:
    """The keys of the listed patients that the archive knows."""
    query = select(Patient.key).join(PullEntry, PullEntry.patient_id == Patient.patient_id)
    return db.scalars(query.where(PullEntry.id.in_(only)) if only else query).all()
