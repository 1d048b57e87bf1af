"""Tell the series that a pull brings from those that someone sends to be contoured."""

from __future__ import annotations

import time
from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.instances.incomplete_series import RETRIEVAL, UNDER_WAY
from agent.archive.instances.series_key import uid_of
from agent.archive.instances.transfers import Arrival
from agent.archive.patients import read_again
from agent.archive.states import Status
from agent.archive.tables import MissingPart, RequestedSeries, Series

# A PACS may queue a C-MOVE, or try a broken one again by itself.
STRAGGLER_SECONDS = 86_400


def note_arrival(db: Session, series: Series, sender: str, arrival: Arrival) -> None:
    """A pulled series becomes an ordinary one when it is sent: by another peer, or unasked."""
    if not (claim := db.get(RequestedSeries, uid_of(series.uid))):
        return
    if is_asked_for := time.time() < claim.expected_until or is_under_way(db, claim):
        claim.carrier = claim.carrier or sender
    is_the_rest = series.pulled and series.status != Status.REMOVED and arrival is not Arrival.SAME
    if sender == claim.carrier and (is_asked_for or is_the_rest):
        series.pulled = not claim.send
    else:
        series.pulled, series.fetched_at = False, None
        db.delete(claim)


def is_under_way(db: Session, claim: RequestedSeries) -> bool:
    """The search for priors may be fetching it again, too."""
    retrieval = db.get(MissingPart, (claim.series_uid, RETRIEVAL))
    return bool(retrieval and retrieval.reached == UNDER_WAY)


def is_here(db: Session, uid: str) -> bool:
    series = db.get(Series, uid)
    return bool(series and series.status != Status.REMOVED)


def needs_fetching(db: Session, uid: str) -> bool:
    """What someone has sent is left alone, even if it is short."""
    claim = db.get(RequestedSeries, uid)
    return not is_here(db, uid) or bool(claim and not claim.whole)


def stake(db: Session, uid: str, patient_id: str, send: bool, may_lag: bool) -> bool:
    """Before a pull's retrieval. Returns whether an earlier one was broken off."""
    claim = db.get(RequestedSeries, uid)
    was_broken = bool(claim and not claim.whole)
    carrier = claim.carrier if claim and is_here(db, uid) else None
    until = time.time() + STRAGGLER_SECONDS if may_lag else 0
    told = {"patient_id": patient_id, "carrier": carrier, "send": send}
    db.merge(RequestedSeries(series_uid=uid, **told, whole=False, expected_until=until))
    return was_broken


def entrust(db: Session, uid: str, carrier: str | None, other_sources: Collection[str]) -> None:
    """Before any retrieval, since what the node itself asks for is not sent to be contoured.

    A C-MOVE has no `carrier` yet, since a PACS may send under another AE title.
    """
    if (claim := db.get(RequestedSeries, uid)) and (carrier or claim.carrier in other_sources):
        claim.carrier = carrier


def settle(db: Session, uid: str, carrier: str | None, is_whole: bool, may_go_on: bool) -> None:
    """After a retrieval, however it ended."""
    if claim := db.get(RequestedSeries, uid):
        claim.carrier, claim.whole = claim.carrier or carrier, is_whole
        if not may_go_on:
            claim.expected_until = 0
    if series := db.get(Series, uid):
        series.fetched_at = None  # it is no mere prior
        read_again(db, [uid])


def take_over(db: Session, uids: Collection[str], send: bool) -> None:
    """Of series that are here: have a prior CT drawn on, and send what was pulled if so asked."""
    for series in db.scalars(select(Series).where(Series.uid.in_(uids))).all():
        is_idle = series.is_prior and series.modality == "CT"
        if is_here(db, series.uid) and (is_idle or (send and series.pulled)):
            claim = db.get(RequestedSeries, series.uid) or RequestedSeries(
                series_uid=series.uid,
                patient_id=series.patient.patient_id,
                carrier=series.peers[0],
                whole=db.get(MissingPart, (series.uid, RETRIEVAL)) is None,
                expected_until=0,
            )
            claim.send, series.pulled, series.fetched_at = send, not send, None
            db.add(claim)
            read_again(db, [series.uid])
