"""Each structure's Dice by month, laid out for a small plot of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agent.reports.agreement.monthly import MonthsDice

MOST_MONTHS = 24
HIGHEST_FLOOR = 0.6


class Dot(NamedTuple):
    """`across` and `up` are shares of the plot's width and height."""

    across: float
    up: float
    figures: MonthsDice


@dataclass(frozen=True)
class Sparklines:
    """They share their axes, which run from `floor` to 1, and from `first` to `last`."""

    first: str
    last: str
    floor: float
    dots: dict[str, list[Dot]]


def number_of(month: str) -> int:
    year, number = month.split("-")
    return 12 * int(year) + int(number)


def sparklines_of(by_structure: Mapping[str, Sequence[MonthsDice]]) -> Sparklines:
    last = max(each.month for line in by_structure.values() for each in line)
    recent = {
        name: [each for each in line if number_of(last) - number_of(each.month) < MOST_MONTHS]
        for name, line in by_structure.items()
    }
    shown = [each for line in recent.values() for each in line]
    first = min(each.month for each in shown)
    months = number_of(last) - number_of(first)
    floor = min(HIGHEST_FLOOR, math.floor(10 * min(each.dice for each in shown)) / 10)

    def dot_for(figures: MonthsDice) -> Dot:
        across = (number_of(figures.month) - number_of(first)) / months if months else 0.5
        return Dot(across, (figures.dice - floor) / (1 - floor), figures)

    dots = {name: list(map(dot_for, line)) for name, line in recent.items() if line}
    return Sparklines(first, last, floor, dots)
