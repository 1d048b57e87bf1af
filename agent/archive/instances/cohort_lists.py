"""The lists that people have asked to be pulled. The running node works through their entries."""

from __future__ import annotations

import time
from collections.abc import Sequence

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.instances.retrieved_series import is_under_way
from agent.archive.states import PullState
from agent.archive.tables import PullEntry, RequestedSeries, Series
from pipelines.contract import InputError

KEPT_DAYS = 90
OPEN = (PullState.WAITING, PullState.STOPPED)


def ask(
    db: Session, keyword: str, values: Sequence[str], source: str | None, send: bool, actor: str
) -> list[int]:
    """Enter a list, and return the IDs of its entries.

    A list that was left unfinished goes on. Any other is looked up anew.
    """
    known = {each.value: each for each in db.scalars(select(PullEntry).filter_by(keyword=keyword))}
    goes_on = any(known[value].state in OPEN for value in values if value in known)
    entries = []
    for value in values:
        entry = known.get(value) or PullEntry(keyword=keyword, value=value)
        is_alike = (entry.source, entry.send) == (source, send)
        if not (goes_on and is_alike and entry.state == PullState.DONE):
            entry.state, entry.message = PullState.WAITING, ""
            entry.source, entry.send, entry.actor = source, send, actor
        if keyword == "PatientID":
            entry.patient_id = value
        entries.append(entry)
    db.add_all(entries)
    audit.record(db, audit.PULL_ASKED, actor, by=keyword, entries=len(values), send=send)
    return [entry.id for entry in entries]


def stop(db: Session, actor: str, why: str, only: Sequence[int] | None = None) -> int:
    """Returns how many entries were still waiting."""
    waiting = update(PullEntry).filter_by(state=PullState.WAITING)
    if only is not None:
        waiting = waiting.where(PullEntry.id.in_(only))
    stopping = waiting.values(state=PullState.STOPPED, message=why).returning(PullEntry.id)
    if count := len(db.scalars(stopping).all()):
        audit.record(db, audit.PULL_STOPPED, actor, entries=count)
    return count


def kept_since() -> float:
    return time.time() - KEPT_DAYS * 86_400


def is_in_a_cohort(db: Session, patient_id: str) -> bool:
    """Whether retention has to leave the patient's studies for now."""
    lately = PullEntry.changed_at > kept_since(), PullEntry.here > 0
    return bool(db.scalar(select(PullEntry.id).filter_by(patient_id=patient_id).where(*lately)))


def is_listed(db: Session, patient_id: str) -> bool:
    return any(
        db.scalars(select(table).filter_by(patient_id=patient_id)).first()
        for table in (PullEntry, RequestedSeries)
    )


def forget_old(db: Session) -> None:
    old = PullEntry.changed_at < kept_since(), PullEntry.state != PullState.WAITING
    db.execute(delete(PullEntry).where(*old))
    never_came = RequestedSeries.series_uid.not_in(select(Series.uid))
    unlisted = (
        ~select(PullEntry.id).where(PullEntry.patient_id == RequestedSeries.patient_id).exists()
    )
    db.execute(delete(RequestedSeries).where(never_came, unlisted))


def refuse_while_fetching(db: Session, patient_id: str) -> None:
    """The rest of the series would come after an erasure, and be taken for today's."""
    requested = db.scalars(select(RequestedSeries).filter_by(patient_id=patient_id)).all()
    if any(is_under_way(db, each.series_uid) for each in requested):
        raise InputError(
            "A series of this patient is being pulled. Run `contourd pull --stop`, and let the "
            "running node end that series first."
        )


def forget_patient(db: Session, patient_id: str) -> None:
    """Within an erasure, once the patient's series are gone. Another issuer's may be left."""
    db.execute(delete(PullEntry).filter_by(patient_id=patient_id))
    gone = RequestedSeries.series_uid.not_in(select(Series.uid))
    db.execute(delete(RequestedSeries).filter_by(patient_id=patient_id).where(gone))
