"""The one commissioning report that the console has under way, in a process of its own."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import Any

from starlette.datastructures import QueryParams

from agent.archive.models.commissioning import ReportScope
from agent.common.child_process import BackgroundProcess, command_for
from pipelines.contract import InputError

COMMAND = command_for("agent.tools.commissioning.process")
DIED = "It crashed, or ran out of memory. Run `contourd report` to see where."


class ReportRun:
    """`news` has how many cases are `done` of a `total`, then its `number` or a `problem`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.news: dict[str, Any] = {}
        self.request: dict[str, Any] = {}
        self.order = QueryParams()
        self.child: BackgroundProcess | None = None

    @property
    def is_running(self) -> bool:
        return self.child is not None

    def failed_order_of(self, actor: str) -> QueryParams:
        """The form as it was typed, if it gave no report. It names patients, so it is private."""
        has_failed = "problem" in self.news and not self.is_running
        return self.order if has_failed and self.request["actor"] == actor else QueryParams()

    def start(self, config: Path, actor: str, scope: ReportScope, order: QueryParams) -> None:
        """The same request again, as from a double click, is the one that is running."""
        request = {"config": str(config.absolute()), "actor": actor, "scope": scope.model_dump()}
        with self.lock:
            if self.is_running:
                if request != self.request:
                    raise InputError("Another report is being made. Wait for it, or stop it.")
                return
            self.child = BackgroundProcess(COMMAND)
            self.request = request
            self.order = order
            self.news = {}
            threading.Thread(target=self.follow, args=(self.child,), daemon=True).start()

    def follow(self, child: BackgroundProcess) -> None:
        for message in child.run(self.request):
            self.news |= message
        with self.lock:
            if "number" not in self.news:
                self.news.setdefault("problem", DIED)
            self.child = None

    def stop(self) -> None:
        with self.lock:
            if self.child:
                self.news.setdefault("problem", "It was stopped.")
                self.child.stop()
