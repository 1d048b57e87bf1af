"""How long ago a stored time was, even if the wall clock has been stepped since."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from datetime import datetime

LEAST_STEP_SECONDS = 0.25
MOST_ERAS = 100


@dataclass
class Era:
    """Between two monotonic times, the wall clock may have been `offset` ahead of that clock."""

    offset: float
    start: float
    end: float = math.inf


class Clock:
    """A step of the wall clock is noticed when next asked, so the node asks every few seconds."""

    def __init__(self) -> None:
        self.started = self.looked = time.monotonic()
        self.eras = [Era(time.time() - self.started, -math.inf)]

    def look(self) -> float:
        now = time.monotonic()
        offset = time.time() - now
        eras = self.eras
        if abs(offset - eras[-1].offset) > LEAST_STEP_SECONDS:
            eras[-1].end = now
            self.eras = [*eras[-MOST_ERAS:], Era(offset, self.looked)]
        self.looked = now
        return now

    def age(self, stamp: float) -> float:
        """Seconds since `time.time()` gave `stamp`. Of two possible ages, the lesser."""
        now = self.look()
        for era in reversed(self.eras):
            moment = stamp - era.offset
            if era.start <= moment <= min(era.end, now) + LEAST_STEP_SECONDS:
                return max(now - moment, 0)
        return now - self.started  # the clock went back while the node was down

    def remaining(self, since: float, until: float) -> float:
        """What is left of a wait that was set at `since`."""
        return until - since - self.age(since)


CLOCK = Clock()


def local_time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")
