"""Compute dose figures in a process of their own, whose death costs one dose.

It runs only while there is work, and yields the processor to the listener and to jobs.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

import structlog
from sqlalchemy.exc import InterfaceError, OperationalError

from agent.archive.store import Archive
from agent.archive.tables import Dose
from agent.common.logs import configure_logging
from agent.config.live import LiveConfig
from agent.dosimetry.update import Dosimetry, conclude, next_due

log = structlog.get_logger()
COMMAND = (sys.executable, "-P", "-m", "agent.dosimetry.process")
MOST_AT_ONCE, MOST_DEATHS = 20, 2
NOT_THE_DOSES_FAULT = (os.EX_TEMPFAIL, -signal.SIGTERM, -signal.SIGINT)
DIED = "Computing its figures crashed, or ran out of time or memory. Send it again to try anew."


class DoseProcess:
    """A context manager."""

    def __init__(self, archive: Archive, live: LiveConfig) -> None:
        self.archive, self.live = archive, live
        self.lock, self.is_stopping = threading.Lock(), False
        self.child: subprocess.Popen[bytes] | None = None
        self.deaths: list[int] = []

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
        config, pipe = self.live.config, subprocess.PIPE
        where = str(self.archive.folder), config.database_url
        task = json.dumps([*where, dict(config.spellings), config.jobs.time_limit_seconds])
        with self.lock:
            if self.is_stopping:
                return None
            alone = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            self.child = child = subprocess.Popen(COMMAND, stdin=pipe, stdout=pipe, env=alone)
        begun = child.communicate(task.encode())[0].split()
        if not child.returncode or self.is_stopping:
            self.deaths.clear()
            return 0
        if child.returncode in NOT_THE_DOSES_FAULT or not begun:
            raise OSError(f"The dose process ended with {child.returncode}.")
        self.blame(int(begun[-1]))
        return 0

    def blame(self, number: int) -> None:
        """The first death may have had another cause."""
        log.warning("dose process died", dose=number)
        self.deaths.append(number)
        if self.deaths.count(number) >= MOST_DEATHS:
            with self.archive.writing() as db:
                if dose := db.get(Dose, number):
                    conclude(db, dose, DIED)
            self.deaths.clear()


def main() -> int:
    folder, url, aliases, seconds = json.load(sys.stdin)
    configure_logging()
    os.nice(10)
    with suppress(OSError):  # when memory runs out, the system ends this process and not the node
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        with Archive(Path(folder), url) as archive:
            for _ in range(MOST_AT_ONCE):
                if not (dose := next_due(archive)):
                    break
                signal.setitimer(signal.ITIMER_REAL, seconds)
                print(dose.id, flush=True)  # which fails once the node is gone
                Dosimetry(archive, dose, aliases).settle()
    except (BrokenPipeError, OperationalError, InterfaceError):
        return os.EX_TEMPFAIL
    except Exception:
        log.exception("no dose figures")
        return os.EX_SOFTWARE
    return os.EX_OK


if __name__ == "__main__":
    sys.exit(main())
