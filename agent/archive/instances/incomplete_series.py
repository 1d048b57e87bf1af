"""Remember that part of a series has not come, until it has."""

from __future__ import annotations

import time

from sqlalchemy import ColumnElement, delete, func, select, update
from sqlalchemy.orm import Session

from agent.archive.jobs.orders import STANDING, withdraw_users_of
from agent.archive.patients import read_again
from agent.archive.states import UNDECIDED, UNFINISHED, JobState, Status, TransferProgress
from agent.archive.tables import Instance, MissingPart, Receipt, Series

REST, RETRIEVAL, FILE = "", "retrieval", "file "  # what may be awaited, other than an image
UNDER_WAY = 2**31 - 1  # as `reached`: no transfer is later than this
UNCLAIMED_SECONDS = 7 * 86_400


def note_break(db: Session, receipt: Receipt, cause: str) -> None:
    """A transfer that brought nothing new, or whose series has settled since, broke nothing."""
    series = db.get_one(Series, receipt.series_uid)
    if series.status == Status.ARRIVING and receipt.counts.keys() & {"new", "changed"}:
        note(db, series.uid, REST, cause, receipt.reached)


def broke_off_after(db: Session, image: Instance) -> bool:
    if db.get(MissingPart, (image.series_uid, REST)) is None:
        return False
    return image.id == db.scalar(select(func.max(Instance.id)).where(*images_of(image.series_uid)))


def note_lack(db: Session, series_uid: str, awaited: str, cause: str) -> None:
    """Something certain has not come. What was made without it may no longer go out unseen."""
    if db.scalar(select(Instance.id).where(*images_of(series_uid), Instance.sop_uid == awaited)):
        return
    is_news = db.get(MissingPart, (series_uid, awaited)) is None
    series = db.get(Series, series_uid)
    note(db, series_uid, awaited, cause, series.changes if series else 0)
    if series and is_news:
        reconsider(db, series, STANDING, cause)


def note(db: Session, series_uid: str, awaited: str, cause: str, reached: int) -> None:
    keys = {"series_uid": series_uid, "awaited": awaited}
    db.merge(MissingPart(**keys, cause=cause, reached=reached, noted_at=time.time()))
    read_again(db, [series_uid])


def credit(db: Session, receipt: Receipt, is_finished: bool) -> None:
    """Drop the missing parts that a transfer has made good."""
    uid = receipt.series_uid
    made_good: ColumnElement[bool] = MissingPart.awaited.in_(
        select(Instance.sop_uid).where(*images_of(uid))
    )
    if is_finished:
        held = db.scalar(select(func.count()).where(*images_of(uid))) or 0
        brought_all = sum(receipt.counts.values()) >= held
        # A transfer that ran beside this one may have had other images to bring.
        of_series = MissingPart.series_uid == uid
        earlier = MissingPart.reached <= receipt.began
        # A sender that missed its last answer goes on from that image, and may have no other.
        if brought_all or receipt.counts.keys() != {"already held"}:
            made_good |= of_series & earlier & MissingPart.awaited.in_((REST, RETRIEVAL))
        if brought_all:
            made_good |= of_series & (MissingPart.awaited == REST)
        if brought_all and {"new", "already held"} <= receipt.counts.keys():
            # A whole resend, with more than before, has what an unreadable file had.
            made_good |= of_series & earlier & MissingPart.awaited.startswith(FILE)
        # A dead connection may be noticed long after its sender has called again.
        others = Receipt.series_uid == uid, Receipt.association != receipt.association
        overtaken = Receipt.reached <= (receipt.reached if brought_all else receipt.began)
        db.execute(
            update(Receipt).where(*others, overtaken).values(course=TransferProgress.FINISHED)
        )
    drop(db, made_good)


def drop(db: Session, which: ColumnElement[bool]) -> None:
    for uid in set(db.scalars(delete(MissingPart).where(which).returning(MissingPart.series_uid))):
        if series := db.get(Series, uid):
            reconsider(db, series, (*UNFINISHED, *UNDECIDED), "The rest of a series has come.")


def reconsider(db: Session, series: Series, states: tuple[JobState, ...], why: str) -> None:
    """The same images make the same job, so one that stands would keep its earlier findings."""
    if series.status == Status.REMOVED:
        return
    withdraw_work_on(db, series, states, why)
    series.status = Status.ARRIVING  # so that whatever rests on it waits
    read_again(db, [series.uid])


def withdraw_work_on(db: Session, series: Series, states: tuple[JobState, ...], why: str) -> None:
    """Whichever input of a job the series is."""
    files = set(db.scalars(select(Instance.id).where(*images_of(series.uid))))
    withdraw_users_of(db, series.patient.patient_id, files, why, states)


def tidy(db: Session) -> None:
    """At a start, when no retrieval is under way. A series that never came is forgotten in time."""
    db.execute(update(MissingPart).filter_by(reached=UNDER_WAY).values(reached=0))
    unclaimed = ~select(Series.uid).where(Series.uid == MissingPart.series_uid).exists()
    old = MissingPart.noted_at < time.time() - UNCLAIMED_SECONDS
    db.execute(delete(MissingPart).where(unclaimed, old))


def images_of(series_uid: str) -> tuple[ColumnElement[bool], ...]:
    return Instance.series_uid == series_uid, Instance.current.is_(True)
