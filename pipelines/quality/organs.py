"""The table of organs: what is expected of each, whichever model draws it."""

from __future__ import annotations

import re
import tomllib
from dataclasses import dataclass, replace
from importlib.resources import files

from pipelines.contract import Structure

Span = tuple[float, float]
Zone = tuple[Span, Span, Span]

TABLE = tomllib.loads((files("pipelines.quality") / "organs.toml").read_text("utf-8"))
MAIN = frozenset(name.casefold() for name in TABLE["main"])
SPECK_OF_LEAST, SPECK_MOST_CM3 = 0.25, 5.0


@dataclass(frozen=True)
class Expected:
    """Of an organ that the table lacks, nothing is assumed. The table explains each field."""

    cm3: Span | None = None
    median_hu: Span | None = None
    zone_mm: Zone | None = None
    holds_air: bool = True
    one_piece: bool = False
    uneven: bool = True
    airway: bool = False
    tube: bool = False
    open_ended: bool = False

    @property
    def speck_cm3(self) -> float:
        """A mask of this volume or less counts as empty."""
        return min(SPECK_OF_LEAST * self.cm3[0], SPECK_MOST_CM3) if self.cm3 else 0


def expected_of(name: str) -> Expected:
    row = dict(TABLE["organs"].get(re.sub("_[LR]$", "", name), {}))
    if not row:
        return Expected()
    row["zone_mm"] = tuple(map(tuple, TABLE["zones"][row.pop("zone")]))
    row |= {key: tuple(row[key]) for key in ("cm3", "median_hu") if key in row}
    return replace(Expected(holds_air=False, uneven=False), **row)


def is_serial(name: str) -> bool:
    return re.sub("_[LR]$", "", name) in TABLE["serial"]


def is_main(structure: Structure) -> bool:
    """Whether a doubt about it holds the whole set."""
    is_body = structure.role == "EXTERNAL"
    return structure.main or is_body or structure.name.strip().casefold() in MAIN
