"""The transfers under way, by any protocol. They share the limit on associations."""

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
from agent.config.node import Limits
from agent.intake.receiving import Transfer

log = structlog.get_logger()
REPEAT_SECONDS = 60


class OpenTransfers:
    def __init__(self, archive: Archive, limits: Limits) -> None:
        self.archive, self.limits = archive, limits
        self.admitting = threading.Lock()
        self.transfers: dict[Sender, Transfer] = {}
        self.rejected_at: dict[str, float] = {}

    def admit(self, peer: str) -> Transfer | None:
        """None if there is no room."""
        with self.admitting:
            in_use = sum(not transfer.ended for transfer in list(self.transfers.values()))
            if in_use >= self.limits.associations:
                return None
            sender = Sender(peer, uuid.uuid4().hex)
            transfer = Transfer(self.archive, self.limits, sender, close_earlier=self.close_ended)
            return self.transfers.setdefault(sender, transfer)

    def close(self, transfer: Transfer) -> bool:
        """If it cannot be indexed, the transfer stays, and keeps its own series from the rules."""
        is_closed = transfer.sender not in self.transfers or transfer.try_to_close()
        if is_closed:
            self.transfers.pop(transfer.sender, None)
        return is_closed

    def close_ended(self, series: str) -> None:
        """A break that was indexed after the rest had begun would seem to have come later."""
        for transfer in list(self.transfers.values()):
            if (
                transfer.ended
                and series in transfer.series_being_fed()
                and not self.close(transfer)
            ):
                return  # the others would wait for the index in vain, too

    def series_being_fed(self) -> set[str]:
        return {
            uid for transfer in list(self.transfers.values()) for uid in transfer.series_being_fed()
        }

    def report_rejection(self, host: str, **details: str) -> None:
        """Once a minute for each host, so that a persistent one cannot fill the trail."""
        now = time.monotonic()
        recent = {h: at for h, at in list(self.rejected_at.items()) if now - at < REPEAT_SECONDS}
        self.rejected_at = {host: now} | recent
        log.warning("association rejected", host=host, **details)
        if host not in recent:
            with suppress(SQLAlchemyError):  # the log has it
                audit.note(self.archive, audit.TURNED_AWAY, f"host {host}", **details)
