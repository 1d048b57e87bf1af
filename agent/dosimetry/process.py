"""Compute dose figures in a process of their own, whose death costs one dose.

It runs only while there is work, and yields the processor to the listener and to jobs.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from pathlib import Path
from typing import Self

import structlog
from sqlalchemy.exc import InterfaceError, OperationalError

from agent.archive.store import Archive
from agent.archive.tables import Dose
from agent.common.child_process import BackgroundProcess, Deaths, begin_in_background, command_for
from agent.common.logs import configure_logging
from agent.config.live import LiveConfig
from agent.dosimetry.update import Dosimetry, conclude, next_due

log = structlog.get_logger()
COMMAND = command_for("agent.dosimetry.process")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
MOST_AT_ONCE = 20
MOST_DEATHS = 2
NOT_THE_DOSES_FAULT = (os.EX_TEMPFAIL, -signal.SIGTERM, -signal.SIGINT)
DIED = (
    "Computing its figures crashed, or ran out of time or memory. Send it again to try once more."
)


class DoseProcess:
    """A context manager."""

    def __init__(self, archive: Archive, live: LiveConfig) -> None:
        self.archive, self.live = archive, live
        self.lock = threading.Lock()
        self.is_stopping = False
        self.child: BackgroundProcess | None = None
        self.deaths = Deaths(MOST_DEATHS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.is_stopping = True
            if self.child:
                self.child.kill()

    def turn(self) -> float | None:
        if not next_due(self.archive):
            return None
        config = self.live.config
        request = {
            "folder": str(self.archive.folder),
            "database_url": config.database_url,
            "aliases": dict(config.spellings),
            "seconds": config.jobs.time_limit_seconds,
        }
        with self.lock:
            if self.is_stopping:
                return None
            self.child = child = BackgroundProcess(COMMAND, ONE_THREAD)
        begun = list(child.run(request))  # the number of each dose that it started on
        if not child.exit_code or self.is_stopping:
            self.deaths.clear()
            return 0
        if child.exit_code in NOT_THE_DOSES_FAULT or not begun:
            raise OSError(f"The dose process ended with {child.exit_code}.")
        self.blame(begun[-1])
        return 0

    def blame(self, number: int) -> None:
        log.warning("dose process died", dose=number)
        self.deaths.add(number)
        if self.deaths.is_to_blame(number):
            with self.archive.writing() as db:
                if dose := db.get(Dose, number):
                    conclude(db, dose, DIED)
            self.deaths.clear()


def main() -> int:
    request, send = begin_in_background()
    configure_logging()
    try:
        with Archive(Path(request["folder"]), request["database_url"]) as archive:
            for _ in range(MOST_AT_ONCE):
                if not (dose := next_due(archive)):
                    break
                signal.setitimer(signal.ITIMER_REAL, request["seconds"])
                send(dose.id)
                Dosimetry(archive, dose, request["aliases"]).settle()
    except (BrokenPipeError, OperationalError, InterfaceError):
        return os.EX_TEMPFAIL
    except Exception:
        log.exception("no dose figures")
        return os.EX_SOFTWARE
    return os.EX_OK


if __name__ == "__main__":
    sys.exit(main())
