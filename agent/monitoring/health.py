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
from agent.monitoring.status import state_of, warnings_in


@dataclass(frozen=True)
class Health:
    archive: Archive
    live: LiveConfig
    loops: Loops
    folders: Sequence[HotFolder] = ()

    def problems(self) -> list[str]:
        limits = self.live.config.limits
        found = [f"The loop '{name}' is failing or stalled." for name in self.loops.troubled()]
        found += [
            f"Hot folder {each.name}: {each.problem}" for each in self.folders if each.problem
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
        """What peers have left undone. A restart of the node would not help, so it is healthy."""
        config = self.live.config
        if any(peer.ask_commitment or peer.answer_commitment for peer in config.peers.values()):
            with suppress(DBAPIError), self.archive.reading() as db:  # that is a problem
                return warnings_in(state_of(db, config))
        return []
