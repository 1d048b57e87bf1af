"""Hand the series that have stopped arriving to the rules."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from typing import Protocol

from sqlalchemy import select

from agent.archive.store import Archive
from agent.archive.tables import Series
from agent.reloading import LiveConfig
from agent.routing.router import Router

LOOK_SECONDS, READ_AHEAD_SECONDS, LONGEST_TURN_SECONDS = 0.1, 0.5, 2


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
        for uid in settled:
            self.router.route(uid)
            if time.monotonic() - began > LONGEST_TURN_SECONDS:
                return 0  # look again, in case a more recent study has settled
        if not more_to_come:
            self.router.catalogue.forget()
            return None
        for uid in unrouted_series(self.archive, READ_AHEAD_SECONDS, fed)[0][:1]:
            self.router.read_ahead(uid)
        return LOOK_SECONDS


def unrouted_series(
    archive: Archive, quiet_seconds: float, being_fed: Collection[str]
) -> tuple[list[str], bool]:
    """Those that have settled, the most recent study first, and whether others have yet to.

    A series also waits for its study's others of the same modality: one may be preferred to it.
    """
    now = time.time()
    query = select(
        Series.uid, Series.study_uid, Series.modality, Series.last_arrival, Series.study_date
    )
    with archive.reading() as db:
        rows = db.execute(query.where(Series.unrouted.is_(True) | (Series.due_at <= now))).all()
    rows = sorted(rows, key=lambda row: (row.study_date, row.study_uid), reverse=True)
    arriving = {
        (row.study_uid, row.modality)
        for row in rows
        if abs(now - row.last_arrival) < quiet_seconds or row.uid in being_fed
    }
    settled = [row.uid for row in rows if (row.study_uid, row.modality) not in arriving]
    return settled, bool(arriving)
