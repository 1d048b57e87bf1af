"""Whether the running node can do its work. A peer that is down is not the node's fault."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from agent.archive.store import Archive
from agent.archive.tables import Job
from agent.common.loops import Loops
from agent.config.live import LiveConfig
from agent.intake.folders.hot_folder import HotFolder
from agent.monitoring.notify.notifier import Notifier
from agent.monitoring.status import state_of, warnings_in


@dataclass(frozen=True)
class Health:
    archive: Archive
    live: LiveConfig
    loops: Loops
    folders: Sequence[HotFolder] = ()
    notifiers: Sequence[Notifier] = ()

    def problems(self) -> list[str]:
        limits = self.live.config.limits
        found = [f"The loop '{name}' is failing or stalled." for name in self.loops.troubled()]
        found += [
            f"Watched folder {each.name}: {each.problem}" for each in self.folders if each.problem
        ]
        try:
            if self.archive.free_gb() < limits.least_free_gb:
                found.append(limits.too_full)
            with self.archive.reading() as db:
                db.execute(select(Job.id).limit(1))
        except (DBAPIError, OSError):
            found.append("The archive cannot be read.")
        return found

    def warnings(self) -> list[str]:
        """What other systems have left undone. A restart would not help, so it is healthy."""
        config = self.live.config
        found = [
            f"Messages by {table} do not get through. The node's log says why."
            for table, is_failing in self.failing_channels().items()
            if is_failing
        ]
        if any(peer.ask_commitment or peer.answer_commitment for peer in config.peers.values()):
            with suppress(DBAPIError), self.archive.reading() as db:  # that is a problem
                found += warnings_in(state_of(db, config))
        return found

    def has_complaints(self) -> bool:
        return bool(self.problems() or self.warnings() or self.live.problem)

    def failing_channels(self) -> dict[str, bool]:
        """By each one's place in the settings: whether its messages are not getting through."""
        failing = {each.channel.table for each in self.notifiers if each.problem}
        return {each.channel.table: each.channel.table in failing for each in self.notifiers}
