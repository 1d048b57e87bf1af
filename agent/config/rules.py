"""Rules as data: conditions on DICOM attributes and on derived facts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from agent.config.section import Listed, Section, nearest

Value = bool | int | float | str
Lookup = Callable[[str], Sequence[Value]]
"""From a keyword or a fact's name to its values; there are none where it is absent."""

Store = Literal["baseline", "planning set", "registration", "search box", "review", "dose"]

FACTS = (
    *("peer", "plane", "slices", "slice_spacing_mm", "pixel_mm", "length_mm", "time_points"),
    *("weighting", "study_age_days", "patient_age_years", "original", "sharp_kernel"),
    *("cone_beam", "breathing_phase", "projection", "dixon", "fat_suppressed", "like_baseline"),
    *("derived_map", "contrast_uptake", "tracer", "attenuation_corrected"),
    *("hounsfield", "material_map", "single_tube", "monoenergetic", "kev_from_70"),
)


class Condition(Section):
    """Text is compared without regard to case, and may hold the wildcards * and ?."""

    one_of: tuple[Value, ...] | None = None
    """Any of the attribute's values is one of these. A plain value or list is short for this."""
    none_of: tuple[Value, ...] | None = None
    """None of its values is one of these, or the attribute is absent."""
    at_least: float | None = None
    """It is a number, and no smaller than this."""
    at_most: float | None = None
    """It is a number, and no greater than this."""
    present: bool | None = None
    """It has a value or, with `false`, has none."""

    @model_validator(mode="before")
    @classmethod
    def from_shorthand(cls, typed: Any) -> Any:
        return typed if isinstance(typed, dict) else {"one_of": typed}

    @field_validator("one_of", "none_of", mode="before")
    @classmethod
    def as_list(cls, typed: Any) -> Any:
        listed = typed if isinstance(typed, list | tuple) else [typed]
        if not all(isinstance(value, Value) for value in listed):
            raise ValueError("give text, a number, true or false, or a list of them")
        return listed

    def unmet(self, values: Sequence[Value]) -> Iterator[str]:
        """What the condition asks for and the values do not give."""
        numbers = [number for value in values if (number := as_number(value)) is not None]
        if self.one_of is not None and not any_match(values, self.one_of):
            yield " or ".join(map(show, self.one_of))
        if self.none_of is not None and any_match(values, self.none_of):
            yield "none of " + ", ".join(map(show, self.none_of))
        if self.at_least is not None and not (numbers and min(numbers) >= self.at_least):
            yield f"at least {self.at_least:g}"
        if self.at_most is not None and not (numbers and max(numbers) <= self.at_most):
            yield f"at most {self.at_most:g}"
        if self.present is not None and bool(values) != self.present:
            yield "a value" if self.present else "no value"


class Rule(Section):
    pipeline: str | None = None
    """What to run: `ct`, `followup`, `followup-paper`, `dce`, `psma-labels`,
    `psma-labels-relative`, or a plug-in's name."""
    store: Store | None = None
    """In place of a pipeline: keep the object in the patient's record, for this use."""
    enabled: bool = True
    """`false` switches the rule off."""
    when: Mapping[str, Condition]
    """The conditions. All of them must hold."""
    prefer: tuple[str, ...] = ()
    """Take only one series for each study, frame of reference and day. It is the highest by these
    facts in turn, or the lowest where a name begins with `-`. If that series yields nothing or is
    rejected, the next is tried."""
    models: Listed[str] | None = None
    """The imported models that run. Without this key, all active ones do. A model that is named
    here and is not active holds the result."""
    structure_set: Literal["planning", "own"] | None = None
    """`"planning"` treats the result as a planning CT's set, with a template. `"own"` keeps a
    plug-in's result out of such a set."""
    template: str | None = None
    """The template of its planning sets. Without this key, `[structures]` and `[derived]` apply."""
    instead_of: str | None = None
    """Another rule. This one starts from that rule's keys, and takes the scans that both match."""
    destinations: tuple[str, ...] | None = None
    """Where its results go. Without this key, they go to everything that has `send`."""
    release: Literal["auto", "review"] = "auto"
    """`"review"` holds every result for a person."""

    @field_validator("when", "prefer")
    @classmethod
    def names_are_known(cls, names: Any) -> Any:
        for name in names:
            check_name(name.removeprefix("-") if isinstance(names, tuple) else name)
        return names

    @model_validator(mode="after")
    def does_one_thing(self) -> Self:
        if (self.pipeline is None) == (self.store is None):
            raise ValueError("a rule needs either `pipeline` or `store`")
        if self.store and (self.template or self.instead_of):
            raise ValueError("`template` and `instead_of` are for a rule with a `pipeline`")
        return self

    def objections(self, lookup: Lookup) -> list[str]:
        """Why a series does not match; nothing if it does."""
        objections = []
        for name, condition in self.when.items():
            values = lookup(name)
            found = ", ".join(map(show, values)) or "absent"
            for wanted in condition.unmet(values):
                objections.append(f"{name} is {found}; the rule wants {wanted}.")
            if objections and name == "Modality":
                break  # the other conditions are about another kind of object
        return objections

    def preferences(self, lookup: Lookup) -> dict[str, float | None]:
        """A series' number for each term of `prefer`, or None where it has none."""
        numbers = {}
        for term in self.prefer:
            number = as_number(next(iter(lookup(term.removeprefix("-"))), ""))
            numbers[term] = number if number is not None and math.isfinite(number) else None
        return numbers


def changed(rule: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Of two rules as typed: the first, but for the keys and conditions that the second gives."""
    merged = {**rule, **changes}
    if isinstance(rule.get("when"), dict) and isinstance(changes.get("when"), dict):
        merged["when"] = rule["when"] | changes["when"]
    return merged


def with_variants_filled(rules: Mapping[str, Any]) -> dict[str, Any]:
    """A rule that runs `instead_of` another has its keys, and is on even if that one is off."""
    filled = dict(rules)
    for name, rule in rules.items():
        if not (isinstance(rule, dict) and isinstance(general := rule.get("instead_of"), str)):
            continue
        if not isinstance(rules.get(general), dict):
            raise ValueError(f"{name}: there is no rule `{general}`. {nearest(general, rules)}")
        if "instead_of" in rules[general]:
            raise ValueError(f"{name}: `{general}` has an `instead_of` itself, so name that rule")
        filled[name] = changed(rules[general] | {"enabled": True}, rule)
    return filled


def rule_taking_over(name: str, matching: Mapping[str, Rule]) -> str | None:
    """Of the `matching` rules, the first that runs instead of this one, or of its general rule."""
    general = matching[name].instead_of or name
    first = next((other for other, rule in matching.items() if rule.instead_of == general), name)
    return None if first == name else first


def rank_by(preferences: Mapping[str, float | None], facts: Mapping[str, float]) -> list[float]:
    """Higher is better. A leading minus prefers the lowest value; an absent one comes last.

    `facts` are those that only a pipeline's inputs can tell.
    """
    ranks = []
    for term, own in preferences.items():
        number = facts.get(term.removeprefix("-"), own)
        sign = -1 if term.startswith("-") else 1
        ranks.append(-math.inf if number is None else sign * number)
    return ranks


def check_name(name: str) -> None:
    if name in FACTS or name == "Modality":
        return
    from pydicom.datadict import keyword_dict  # slow to import, and the default rules need none

    if name not in keyword_dict:
        hint = nearest(name, [*FACTS, *keyword_dict]) or f"The facts are {', '.join(FACTS)}."
        raise ValueError(f"`{name}` is neither a DICOM keyword nor a fact. {hint}")


def as_number(value: Value) -> float | None:
    try:
        return float(value)
    except ValueError:
        return None


def any_match(values: Sequence[Value], patterns: Sequence[Value]) -> bool:
    return any(matches(value, pattern) for value in values for pattern in patterns)


def matches(value: Value, pattern: Value) -> bool:
    if isinstance(pattern, str):
        return fnmatchcase(show(value).casefold(), pattern.strip().casefold().replace("[", "[[]"))
    return as_number(value) == pattern


def show(value: Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
