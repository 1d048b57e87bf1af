"""When a row that another system has yet to take is tried next."""

from __future__ import annotations

import time

from sqlalchemy import ColumnElement
from sqlalchemy.orm import InstrumentedAttribute

LONGEST_WAIT_SECONDS = 60


def next_try(tries: int) -> float:
    return time.time() + min(1 << min(tries, 6), LONGEST_WAIT_SECONDS)


def has_come(
    due_at: InstrumentedAttribute[float], longest_wait: float = LONGEST_WAIT_SECONDS
) -> ColumnElement[bool]:
    """A time that is further off than any wait was set before the clock stepped back."""
    now = time.time()
    return ~due_at.between(now, now + 2 * longest_wait)
