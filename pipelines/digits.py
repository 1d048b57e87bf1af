"""Figures for findings. Rounding must not hide which side of its limit a figure lies on."""

from __future__ import annotations

MOST_DECIMALS = 6


def beside(value: float, *limits: float, decimals: int = 0) -> str:
    """With as many more decimals as it takes to tell the value from each limit."""

    def sides(number: float) -> list[tuple[bool, bool]]:
        return [(number < limit, number > limit) for limit in limits]

    while decimals < MOST_DECIMALS and sides(round(value, decimals)) != sides(value):
        decimals += 1
    return f"{value:.{decimals}f}"


def percent_beside(share: float, limit: float, decimals: int = 0) -> str:
    return f"{beside(100 * share, round(100 * limit, MOST_DECIMALS), decimals=decimals)}%"
