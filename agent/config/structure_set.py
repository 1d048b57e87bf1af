"""The site's template for a planning CT's structure set: [structures] and [derived]."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from agent.config.section import Listed, Section
from pipelines.contract import Role

LONGEST_NAME = 16  # in TG-263, since some planning systems take no more
Byte = Annotated[int, Field(ge=0, le=255)]
Named = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def as_tg263_allows(name: str) -> str:
    if len(name) > LONGEST_NAME:
        raise ValueError(f"`{name}` has {len(name)} characters; TG-263 allows {LONGEST_NAME}")
    if not re.fullmatch(r"\w[\w^+=!/.-]*", name, re.ASCII):
        raise ValueError(f"`{name}` may hold only ASCII letters, digits and _ - + ^ = ! / .")
    return name


def in_capitals(typed: Any) -> Any:
    return typed.strip().upper() if isinstance(typed, str) else typed


NewName = Annotated[str, AfterValidator(as_tg263_allows)]


class Structures(Section):
    omit: Listed[Named] = ()
    source: Mapping[Named, Named] = {}


class Derived(Section):
    """Without `of`, it is an empty ROI for a clinician to fill."""

    of: Listed[Named] = ()
    margin_mm: float = Field(default=0, ge=-100, le=100, strict=True)
    within: Listed[Named] = ()
    minus: Listed[Named] = ()
    type: Annotated[Role, BeforeValidator(in_capitals)] | None = None
    colour: tuple[Byte, Byte, Byte] | None = None

    @model_validator(mode="after")
    def has_a_start(self) -> Self:
        if not self.of and (self.margin_mm or self.within or self.minus):
            raise ValueError("`margin_mm`, `within` and `minus` need `of`")
        return self

    @property
    def sources(self) -> tuple[str, ...]:
        return *self.of, *self.within, *self.minus


class Template(Section):
    """Names are compared without regard to case."""

    structures: Structures = Structures()
    derived: Mapping[NewName, Derived] = {}

    @model_validator(mode="after")
    def can_be_derived(self) -> Self:
        if len({name.casefold() for name in self.derived}) < len(self.derived):
            raise ValueError("derived: two names differ only by case")
        try:
            self.in_order()
        except CycleError as error:
            chain = " needs ".join(reversed(error.args[1]))
            raise ValueError(f"derived: there is a cycle: {chain}") from None
        return self

    def in_order(self) -> list[str]:
        """The derived structures, each after those that it is made from."""
        names = {name.casefold(): name for name in self.derived}
        needs = {
            name: [names[key] for key in map(str.casefold, each.sources) if key in names]
            for name, each in self.derived.items()
        }
        return list(TopologicalSorter(needs).static_order())

    def among(self, sources: Collection[str]) -> Self:
        """Without its preferences for other sources, such as a model that a rule does not name."""
        kept = {name: each for name, each in self.structures.source.items() if each in sources}
        structures = self.structures.model_copy(update={"source": kept})
        return self.model_copy(update={"structures": structures})

    def mentions(self) -> Iterator[tuple[str, str]]:
        """Each place that names a structure, and that name."""
        yield from (("structures.omit", name) for name in self.structures.omit)
        yield from (("structures.source", name) for name in self.structures.source)
        for place, each in self.derived.items():
            yield from ((f"derived.{place}", name) for name in each.sources)
