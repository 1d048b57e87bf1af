"""Hand the router the series that have stopped arriving, and the patients who have changed."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Protocol

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.states import Purpose
from agent.archive.store import Archive
from agent.archive.tables import Patient, Series
from agent.common.clock import CLOCK
from agent.config.live import LiveConfig
from agent.routing.ct_kinds import EMISSION_MODALITIES
from agent.routing.router import Router

log = structlog.get_logger()
LOOK_SECONDS, READ_AHEAD_SECONDS, LONGEST_TURN_SECONDS = 0.1, 0.5, 0.25
PATIENCE = 3  # times the longest pause that a sender has shown
MOST_QUIET_TIMES = 10
REMEMBERED_SECONDS = 86_400


class Inlet(Protocol):
    def series_being_fed(self) -> Collection[str]: ...


class Settling:
    def __init__(self, archive: Archive, live: LiveConfig, inlets: Sequence[Inlet]) -> None:
        self.archive, self.live, self.inlets = archive, live, inlets
        self.router, self.started = Router(archive, live.config), time.monotonic()

    def turn(self) -> float | None:
        self.router.config = self.live.config
        quiet, began = self.router.config.listen.quiet_seconds, time.monotonic()
        fed = {uid for inlet in self.inlets for uid in inlet.series_being_fed()}
        if began - self.started < quiet:
            return LOOK_SECONDS  # a sender that the last stop cut off gets time to go on
        settled, more_to_come = unrouted_series(self.archive, quiet, fed)
        for patient_id, uids in patients_to_route(self.archive, settled).items():
            self.router.route(patient_id, uids)
            if time.monotonic() - began > LONGEST_TURN_SECONDS:
                return 0  # look again, in case a more urgent series has settled
        if outdated := outdated_patients(self.archive):
            for patient_id in outdated:
                self.router.upgrade(patient_id)
                if time.monotonic() - began > LONGEST_TURN_SECONDS:
                    break
            log.info("upgrading the index", patients_left=len(outdated_patients(self.archive)))
            return 0
        if not more_to_come:
            self.router.forget()
            return None
        if paused := unrouted_series(self.archive, READ_AHEAD_SECONDS, fed)[0]:
            self.router.read_ahead(paused)
        return LOOK_SECONDS


def patients_to_route(archive: Archive, settled: Sequence[str]) -> dict[str, list[str]]:
    """By PatientID, their series that have settled. Those who have only changed come last."""
    waiting = Series.unrouted.is_(True) | (Series.due_at > 0)
    owners = select(Series.uid, Patient.patient_id).join(Series.patient).where(waiting)
    changed = select(Patient.patient_id).where(Patient.due_at <= time.time())
    patients: dict[str, list[str]] = {}
    with archive.reading() as db:
        patient_ids = dict(db.execute(owners).all()) if settled else {}
        for uid in (each for each in settled if each in patient_ids):
            patients.setdefault(patient_ids[uid], []).append(uid)
        for patient_id in db.scalars(changed):
            patients.setdefault(patient_id, [])
    return patients


def outdated_patients(archive: Archive) -> list[str]:
    """Those whose files an earlier release stored, but for any whose upgrade has been put off."""
    is_due = Patient.due_at.is_(None) | (Patient.due_at <= time.time())
    query = select(Patient.patient_id).where(Patient.outdated.is_(True), is_due).distinct()
    with archive.reading() as db:
        return list(db.scalars(query))


def route_all(router: Router) -> None:
    """Do all that is waiting, with no quiet time. That suits files which a person has named."""
    while patients := patients_to_route(router.archive, unrouted_series(router.archive, 0, ())[0]):
        for patient_id, uids in patients.items():
            router.route(patient_id, uids)


def unrouted_series(
    archive: Archive, quiet_seconds: float, being_fed: Collection[str]
) -> tuple[list[str], bool]:
    """Those that have settled, and whether others have yet to.

    The most recent study comes first, and pulled cohorts last. Within a day, a sender with few
    series waiting goes before one with many, such as a PACS that forwards all, and then CTs first.
    A series also waits for its study's others of the same modality: one may be preferred to it.
    A CT waits for its study's PET or SPECT, which tells what it is for.
    """
    CLOCK.look()
    kind = Series.study_uid, Series.modality
    times = Series.study_date, Series.last_arrival, Series.routed_at, Series.due_at
    query = select(Series.uid, Series.unrouted, Series.purpose, Series.peers, *kind, *times)
    with archive.reading() as db:
        rows = [
            row
            for row in db.execute(query.where(Series.unrouted.is_(True) | (Series.due_at > 0)))
            if row.unrouted or CLOCK.remaining(row.routed_at, row.due_at) <= 0
        ]
        longer = longer_quiet_times(db, quiet_seconds) if rows else {}
    backlogs = Counter(peer for row in rows for peer in row.peers)

    def urgency(row: Any) -> tuple[bool, str, int, bool, str]:
        backlog = min((backlogs[peer] for peer in row.peers), default=0)
        is_current = row.purpose != Purpose.COHORT
        return is_current, row.study_date, -backlog, row.modality == "CT", row.study_uid

    rows.sort(key=urgency, reverse=True)

    def is_quiet(last_arrival: float, peers: Sequence[str]) -> bool:
        return CLOCK.age(last_arrival) >= max([quiet_seconds, *(longer.get(p, 0) for p in peers)])

    arriving = {
        (row.study_uid, row.modality)
        for row in rows
        if row.uid in being_fed or not is_quiet(row.last_arrival, row.peers)
    }
    arriving |= {(study, "CT") for study, modality in arriving if modality in EMISSION_MODALITIES}
    settled = [row.uid for row in rows if (row.study_uid, row.modality) not in arriving]
    return settled, bool(arriving)


def longer_quiet_times(db: Session, quiet_seconds: float) -> dict[str, float]:
    """For each sender that has lately paused within a series. A longer pause is no habit."""
    most = MOST_QUIET_TIMES * quiet_seconds
    paused = select(Series.peers, Series.longest_pause).where(
        Series.longest_pause.between(quiet_seconds / PATIENCE, most),
        (Series.last_arrival > time.time() - REMEMBERED_SECONDS) | Series.unrouted.is_(True),
    )
    rows = db.execute(paused.order_by(Series.longest_pause))
    return {peer: min(PATIENCE * pause, most) for peers, pause in rows for peer in peers}
