"""The one commissioning report that the console has under way, in a process of its own."""

from __future__ import annotations

import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from agent.archive.models.commissioning import ReportScope
from pipelines.contract import InputError

COMMAND = (sys.executable, "-P", "-m", "agent.tools.commissioning.process")
DIED = "It crashed, or ran out of memory. Run `contourd report` to see where."


class ReportRun:
    """`news` has how many cases are `done` of a `total`, then its `number` or a `problem`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.news: dict[str, Any] = {}
        self.orders: IO[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self.orders is not None

    def start(self, config: Path, actor: str, wish: ReportScope) -> None:
        """The same order again, as from a double click, is the one that is running."""
        order = json.dumps([str(config.absolute()), actor, wish.model_dump()])
        with self.lock:
            if self.is_running and order != self.news["order"]:
                raise InputError("Another report is being made. Wait for it, or stop it.")
            if not self.is_running:
                pipe = subprocess.PIPE
                child = subprocess.Popen(COMMAND, bufsize=0, stdin=pipe, stdout=pipe)
                self.news, self.orders = {"order": order}, child.stdin
                threading.Thread(target=self.follow, args=(child, order), daemon=True).start()

    def follow(self, child: subprocess.Popen[bytes], order: str) -> None:
        with child, suppress(BrokenPipeError, ValueError):  # it may be dead or stopped already
            assert child.stdin
            assert child.stdout
            child.stdin.write(f"{order}\n".encode())
            for line in child.stdout:
                self.news |= json.loads(line)
        with self.lock:
            if "number" not in self.news:
                self.news.setdefault("problem", DIED)
            self.orders = None

    def stop(self) -> None:
        with self.lock:
            if self.orders:
                self.news.setdefault("problem", "It was stopped.")
                self.orders.close()
