"""The node's background threads. None of them ends because one turn went wrong."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

import structlog

from agent.common.disk import is_disk_full

log = structlog.get_logger()
RECOVERY_SECONDS = 5
LEAST_PAUSE_SECONDS = 0.05
STALLED_SECONDS = 3600

Work = Callable[[], float | None]
"""One turn. It may return the seconds until the next, in place of the usual pause."""


class Loops:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.threads: list[threading.Thread] = []
        self.alarms: list[threading.Event] = []
        self.failing: dict[str, bool] = {}
        self.last_turn: dict[str, float] = {}

    def start(
        self, name: str, work: Work, pause: float, alarm: threading.Event | None = None
    ) -> None:
        """Setting the `alarm` cuts a pause short."""
        wake = alarm or threading.Event()

        def loop() -> None:
            while not self.stopping.is_set():
                wake.clear()
                self.last_turn[name] = time.monotonic()
                try:
                    wait = work()
                    self.failing[name] = False
                except Exception as error:
                    log.exception("will try again", step=name, disk_full=is_disk_full(error))
                    self.failing[name] = True
                    self.stopping.wait(RECOVERY_SECONDS)
                    continue
                if wait != 0 and not self.stopping.wait(LEAST_PAUSE_SECONDS):
                    wake.wait((wait or pause) - LEAST_PAUSE_SECONDS)

        self.alarms.append(wake)
        self.failing[name] = False
        self.last_turn[name] = time.monotonic()
        self.threads.append(threading.Thread(target=loop, name=name, daemon=True))
        self.threads[-1].start()

    def troubled(self) -> list[str]:
        stalled = time.monotonic() - STALLED_SECONDS
        return [
            name for name, at in [*self.last_turn.items()] if self.failing[name] or at < stalled
        ]

    def stop(self) -> None:
        self.stopping.set()
        for alarm in self.alarms:
            alarm.set()
        deadline = time.monotonic() + 5
        for thread in self.threads:
            thread.join(max(deadline - time.monotonic(), 0))
