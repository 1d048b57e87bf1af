"""[commissioning]: the limits by which the commissioning report passes or fails a structure."""

from __future__ import annotations

from collections.abc import Mapping
from difflib import get_close_matches

from pydantic import Field, field_validator

from agent.common.structure_names import PAIRS, every_name, split_side, squash, standard_name
from agent.config.section import Section
from agent.config.structure_set import Named

EVERY_STRUCTURE = "all"


class PassLimits(Section):
    """What one case's contour must meet. None has a default, since each is a clinical choice."""

    dice: float | None = Field(default=None, gt=0, le=1, strict=True)
    """The lowest Dice that is acceptable, from 0 to 1."""
    surface_dice: float | None = Field(default=None, gt=0, le=1, strict=True)
    """The lowest surface Dice that is acceptable, from 0 to 1."""
    hd95_mm: float | None = Field(default=None, ge=0, strict=True)
    """The greatest HD95 that is acceptable."""
    added_path_mm: float | None = Field(default=None, ge=0, strict=True)
    """The longest added path that is acceptable."""
    dose_difference_gy: float | None = Field(default=None, ge=0, strict=True)
    """How far the mean dose in the model's contour may be from that in the clinician's."""
    near_max_difference_gy: float | None = Field(default=None, ge=0, strict=True)
    """How far D0.03cc may be from the clinician's. Under `all`, it is for serial organs only."""

    @property
    def given(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True)


class Commissioning(Section):
    limits: Mapping[Named, PassLimits] = {}
    """The pass limits for each structure. A name with no side, such as `Parotid`, is for both
    sides, and `all` is for every structure. Where they overlap, the more exact name counts."""
    pass_percent: float | None = Field(default=None, gt=1, le=100, strict=True)
    """The percentage of a structure's cases that must meet each of its limits. Without it, more
    than half of them must."""
    least_cases: int = Field(default=1, ge=1, strict=True)
    """A limit is neither met nor failed with fewer cases than this."""

    @field_validator("limits")
    @classmethod
    def names_are_clear(cls, limits: Mapping[str, PassLimits]) -> Mapping[str, PassLimits]:
        """A name that is not nearly one of the table's may be a plug-in's."""
        known = {squash(name): name for name in (*every_name(), *PAIRS)}
        seen: dict[str, str] = {}
        for typed in limits:
            key = key_of(typed)
            if seen.setdefault(key, typed) != typed:
                raise ValueError(f"`{seen[key]}` and `{typed}` are one structure. Keep one of them")
            close = get_close_matches(key, known, 1, 0.9)
            if close and key not in known and not any(map(str.isdigit, key)):
                raise ValueError(
                    f"no structure is called `{typed}`. Did you mean `{known[close[0]]}`?"
                )
        return limits

    @property
    def for_all(self) -> dict[str, float]:
        return self.under(EVERY_STRUCTURE)

    def for_structure(self, name: str) -> dict[str, float]:
        """Those under its own name, and under that of its pair."""
        pair, _ = split_side(standard_name(name) or name)
        return self.under(pair) | self.under(name)

    def under(self, name: str) -> dict[str, float]:
        for typed, limits in self.limits.items():
            if key_of(typed) == key_of(name):
                return limits.given
        return {}

    def unused_by(self, structures: list[str]) -> list[str]:
        """The names that have limits, and stand for none of these structures."""
        pairs = [split_side(standard_name(name) or name)[0] for name in structures]
        used = {key_of(name) for name in (EVERY_STRUCTURE, *structures, *pairs)}
        return [typed for typed in self.limits if key_of(typed) not in used]


def key_of(typed: str) -> str:
    """The same for every spelling of a structure, or of a pair of them."""
    pair, _ = split_side(standard_name(f"{typed} L") or "")
    return squash(standard_name(typed) or pair or typed)
