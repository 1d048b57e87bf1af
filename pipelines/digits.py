"""Figures for people. Each is rounded once, and never onto the wrong side of its limit."""

from __future__ import annotations

MOST_DECIMALS = 6


def beside(value: float, *limits: float, decimals: int = 0) -> str:
    """With as many more decimals as it takes to tell the value from each limit."""

    def sides(number: float) -> list[tuple[bool, bool]]:
        return [(number < limit, number > limit) for limit in limits]

    while decimals < MOST_DECIMALS and sides(round(value, decimals)) != sides(value):
        decimals += 1
    return f"{value:.{decimals}f}"


def counted(count: int, one: str, several: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else several or f'{one}s'}"


def percent_beside(share: float, limit: float, decimals: int = 0) -> str:
    return f"{beside(100 * share, round(100 * limit, MOST_DECIMALS), decimals=decimals)}%"


def percent_change(value: float, before: float) -> float:
    """Unrounded. Whoever shows it rounds it once, or -29.46 would become -29.5 and then -30."""
    return 100 * (value / before - 1)


def rounded(value: float | None, decimals: int) -> float | None:
    """For a table or for JSON. It gives no negative zero."""
    return None if value is None else round(value, decimals) + 0.0
