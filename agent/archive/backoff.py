"""When the node tries again what another system has not yet taken, confirmed or supplied."""

from __future__ import annotations

import time
from dataclasses import dataclass

from sqlalchemy import ColumnElement
from sqlalchemy.orm import InstrumentedAttribute


@dataclass(frozen=True)
class Schedule:
    """The seconds to wait after the first try, after the second, and so on. They never shrink."""

    waits: tuple[float, ...]

    @property
    def longest(self) -> float:
        return self.waits[-1]

    def wait_after(self, tries: int) -> float:
        """Once the waits are used up, the last one repeats."""
        return self.waits[min(tries, len(self.waits)) - 1]

    def is_used_up(self, tries: int) -> bool:
        return tries > len(self.waits)

    def wait_as_long_as(self, seconds_so_far: float) -> float:
        """Where tries are not counted: as long as all earlier waits, within the range."""
        return max(self.waits[0], min(seconds_so_far, self.longest))

    def next_try(self, tries: int) -> float:
        return time.time() + self.wait_after(tries)

    def has_come(self, due_at: InstrumentedAttribute[float]) -> ColumnElement[bool]:
        """A time that is further off than any wait was set before the clock stepped back."""
        now = time.time()
        return ~due_at.between(now, now + 2 * self.longest)


OUTAGE = Schedule((2, 4, 8, 16, 32, 60))
"""For a peer that cannot be reached, or that cannot take something now."""
