"""The visits under way, by any protocol. They share one limit, and make way for each other."""

from __future__ import annotations

import threading
import time
import uuid
from contextlib import suppress

import structlog
from sqlalchemy.exc import SQLAlchemyError

from agent.archive import audit
from agent.archive.instances.filing import Sender
from agent.archive.store import Archive
from agent.config.schema import Limits
from agent.intake.receiving import Transfer

log = structlog.get_logger()
REPEAT_SECONDS = 60


class OpenTransfers:
    def __init__(self, archive: Archive, limits: Limits) -> None:
        self.archive, self.limits, self.admitting = archive, limits, threading.Lock()
        self.visits: dict[Sender, Transfer] = {}
        self.turned_away: dict[str, float] = {}

    def admit(self, peer: str) -> Transfer | None:
        """None if there is no room."""
        with self.admitting:
            in_use = sum(not visit.ended for visit in list(self.visits.values()))
            if in_use >= self.limits.associations:
                return None
            sender = Sender(peer, uuid.uuid4().hex)
            visit = Transfer(self.archive, self.limits, sender, make_way=self.close_ended)
            return self.visits.setdefault(sender, visit)

    def close(self, visit: Transfer) -> bool:
        """If it cannot be indexed, the visit stays, and keeps its own series from the rules."""
        if is_closed := visit.sender not in self.visits or visit.try_to_close():
            self.visits.pop(visit.sender, None)
        return is_closed

    def close_ended(self, series: str) -> None:
        """A break that was indexed after the rest had begun would seem to have come later."""
        for visit in list(self.visits.values()):
            if visit.ended and series in visit.series_being_fed() and not self.close(visit):
                return  # the others would wait for the index in vain, too

    def series_being_fed(self) -> set[str]:
        return {uid for visit in list(self.visits.values()) for uid in visit.series_being_fed()}

    def report_stranger(self, host: str, **details: str) -> None:
        """Once a minute for each host, so that a persistent one cannot fill the trail."""
        now = time.monotonic()
        recent = {h: at for h, at in list(self.turned_away.items()) if now - at < REPEAT_SECONDS}
        self.turned_away = {host: now} | recent
        log.warning("association rejected", host=host, **details)
        if host not in recent:
            with suppress(SQLAlchemyError):  # the log has it
                audit.note(self.archive, audit.TURNED_AWAY, f"host {host}", **details)
