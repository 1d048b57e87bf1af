"""The last few results looked at stay in memory for a while, so that scrolling is quick."""

from __future__ import annotations

import threading
import time
from contextlib import suppress

from agent.archive.store import Archive
from agent.archive.tables import Job
from agent.common.structure_names import Aliases
from agent.console.viewing.viewer import Viewer
from pipelines.contract import InputError

MOST_KEPT, KEPT_SECONDS = 3, 600


class Viewers:
    def __init__(self, archive: Archive, aliases: Aliases) -> None:
        self.archive, self.aliases, self.loading = archive, aliases, threading.Lock()
        self.kept: dict[int, tuple[float, Viewer]] = {}

    def of(self, job: Job) -> Viewer:
        if job.removed or not any(each.cm3 for each in job.structures):
            raise InputError("This job has no contours to show.")
        if not (found := self.kept.get(job.id)):
            with self.loading:
                self.forget(MOST_KEPT - 1)
                found = self.kept.get(job.id) or (
                    time.monotonic(),
                    Viewer(self.archive, job, self.aliases),
                )
                self.kept[job.id] = found
        self.kept[job.id] = time.monotonic(), found[1]
        return found[1]

    def prepare(self, job: Job) -> None:
        """While the browser lays the page out. A fault is told when it asks for the scan."""
        with suppress(InputError):
            self.of(job)

    def forget(self, keep: int = MOST_KEPT) -> None:
        for age, (job, (used, _)) in enumerate(
            sorted([*self.kept.items()], key=lambda e: -e[1][0])
        ):
            if age >= keep or time.monotonic() - used > KEPT_SECONDS:
                self.kept.pop(job, None)
