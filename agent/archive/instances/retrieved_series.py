"""Tell the series that a pull or a search for priors brings from those that someone sends."""

from __future__ import annotations

import time
from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.instances.incomplete_series import RETRIEVAL, UNDER_WAY
from agent.archive.instances.series_key import uid_of
from agent.archive.instances.transfers import Arrival
from agent.archive.patients import read_again
from agent.archive.states import Purpose, Status
from agent.archive.tables import MissingPart, RequestedSeries, Series

# A PACS may queue a C-MOVE, or try a broken one again by itself.
STRAGGLER_SECONDS = 86_400


def note_arrival(
    db: Session, series: Series, sender: str, arrival: Arrival, continues: bool
) -> None:
    """Set a series' purpose. An object `continues` a transfer that has brought others of it.

    A pulled series becomes an ordinary one when it is sent: by another peer, or unasked.
    """
    if not (claim := db.get(RequestedSeries, uid_of(series.uid))):
        is_prior = comes_as_a_prior(db, series, sender, arrival, continues)
        series.purpose = Purpose.PRIOR if is_prior else Purpose.SENT
        return
    if is_asked_for := time.time() < claim.expected_until or is_under_way(db, claim.series_uid):
        claim.carrier = claim.carrier or sender
    is_pulled = series.purpose == Purpose.COHORT and series.status != Status.REMOVED
    is_the_rest = is_pulled and arrival is not Arrival.SAME
    if sender == claim.carrier and (is_asked_for or is_the_rest):
        series.purpose = purpose_of(claim)
    else:
        series.purpose = Purpose.SENT
        db.delete(claim)


def comes_as_a_prior(
    db: Session, series: Series, sender: str, arrival: Arrival, continues: bool
) -> bool:
    """What someone has sent stays so. A C-MOVE's last images may come after its end."""
    if series.patient is None or series.status == Status.REMOVED:
        return is_under_way(db, uid_of(series.uid))
    if series.purpose != Purpose.PRIOR:
        return False
    is_the_rest = continues or (arrival is Arrival.NEW and sender in series.peers)
    return is_the_rest or is_under_way(db, uid_of(series.uid))


def purpose_of(claim: RequestedSeries) -> Purpose:
    return Purpose.SENT if claim.send else Purpose.COHORT


def is_under_way(db: Session, uid: str) -> bool:
    """Whether a pull or the search for priors is retrieving the series."""
    retrieval = db.get(MissingPart, (uid, RETRIEVAL))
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
    read_again(db, [uid])


def take_over(db: Session, uids: Collection[str], send: bool) -> None:
    """Of series that are here: have a prior CT drawn on, and send what was pulled if so asked."""
    for series in db.scalars(select(Series).where(Series.uid.in_(uids))).all():
        is_idle = series.purpose == Purpose.PRIOR and series.modality == "CT"
        is_to_send = send and series.purpose == Purpose.COHORT
        if is_here(db, series.uid) and (is_idle or is_to_send):
            claim = db.get(RequestedSeries, series.uid) or RequestedSeries(
                series_uid=series.uid,
                patient_id=series.patient.patient_id,
                carrier=series.peers[0],
                whole=db.get(MissingPart, (series.uid, RETRIEVAL)) is None,
                expected_until=0,
            )
            claim.send = send
            series.purpose = purpose_of(claim)
            db.add(claim)
            read_again(db, [series.uid])
