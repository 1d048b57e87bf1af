"""Receipts: what an open association has stored of each series, until that is audited."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.instances import incomplete_series
from agent.archive.states import TransferProgress
from agent.archive.store import Archive
from agent.archive.tables import Receipt, Series


class Arrival(StrEnum):
    NEW = "new"
    SAME = "already held"
    CHANGED = "changed"
    RESUMED = "sent again after a break"  # already held, and the last to come before it


def count(db: Session, association: str, actor: str, series: Series, arrival: Arrival) -> None:
    """Count one object on its receipt, and note whether the sender interleaves its series."""
    key = {"association": association, "series_uid": series.uid}
    receipt = db.get(Receipt, key)
    if receipt is None or receipt.course == TransferProgress.FINISHED:
        others = receipts_of(db, association, Receipt.course != TransferProgress.FINISHED)
        if receipt or any(each.course == TransferProgress.INTERLEAVED for each in others):
            progress = TransferProgress.INTERLEAVED
            for other in receipts_of(db, association):
                other.course = TransferProgress.INTERLEAVED
        else:
            progress = TransferProgress.CURRENT
            for other in others:
                other.course = TransferProgress.FINISHED
        began = series.changes - 1
        receipt = receipt or Receipt(**key, actor=actor, counts={}, began=began, course=progress)
    receipt.counts = receipt.counts | {arrival: receipt.counts.get(arrival, 0) + 1}
    receipt.reached = series.changes
    db.add(receipt)


def receipts_of(db: Session, association: str, *more: ColumnElement[bool]) -> Sequence[Receipt]:
    return db.scalars(select(Receipt).filter_by(association=association).where(*more)).all()


def credit_receipts(archive: Archive, association: str) -> None:
    """An association that stays open has finished what it had to send for now."""
    with archive.writing() as db:
        for receipt in receipts_of(db, association):
            incomplete_series.credit(db, receipt, is_finished=True)


def close_receipts(archive: Archive, association: str, broken_by: str | None = None) -> None:
    """Audit what one association stored. `broken_by` says why it ended before its time."""
    with archive.writing() as db:
        for receipt in receipts_of(db, association):
            is_finished = not broken_by or receipt.course == TransferProgress.FINISHED
            if broken_by and not is_finished:
                incomplete_series.note_break(db, receipt, broken_by)
            incomplete_series.credit(db, receipt, is_finished)
            event = audit.RECEIVED_AGAIN
            if Arrival.CHANGED in receipt.counts:
                event = audit.RECEIVED_CHANGED
            elif Arrival.NEW in receipt.counts:
                event = audit.RECEIVED
            series = db.get_one(Series, receipt.series_uid)
            audit.record(db, event, receipt.actor, series, objects=receipt.counts)
            db.delete(receipt)
