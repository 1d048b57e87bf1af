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

MOST_KEPT = 3
KEPT_SECONDS = 600


class Viewers:
    def __init__(self, archive: Archive, aliases: Aliases) -> None:
        self.archive = archive
        self.aliases = aliases
        self.loading = threading.Lock()
        self.kept: dict[int, tuple[float, Viewer]] = {}

    def of(self, job: Job) -> Viewer:
        if job.removed or not any(each.cm3 for each in job.structures):
            raise InputError("This job has no contours to show.")
        kept = self.kept.get(job.id)
        if kept is None:
            with self.loading:
                self.forget(MOST_KEPT - 1)
                kept = self.kept.get(job.id)  # another request may have loaded it meanwhile
                if kept is None:
                    kept = time.monotonic(), Viewer(self.archive, job, self.aliases)
                self.kept[job.id] = kept
        _, viewer = kept
        self.kept[job.id] = time.monotonic(), viewer
        return viewer

    def prepare(self, job: Job) -> None:
        """Load it while the browser lays the page out. A fault is shown when the scan is read."""
        with suppress(InputError):
            self.of(job)

    def forget(self, keep: int = MOST_KEPT) -> None:
        last_used = {job_id: used for job_id, (used, _) in self.kept.copy().items()}
        newest_first = sorted(last_used, key=lambda job_id: -last_used[job_id])
        for rank, job_id in enumerate(newest_first):
            if rank >= keep or time.monotonic() - last_used[job_id] > KEPT_SECONDS:
                self.kept.pop(job_id, None)
