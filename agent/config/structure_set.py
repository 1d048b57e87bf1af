"""Templates for a planning CT's structure set: [structures] with [derived], and [templates]."""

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
    """Structures that are not sent. A derived structure can still be made from them."""
    source: Mapping[Named, Named] = {}
    """For a structure that several models draw: the model, or the plug-in's rule, to take it
    from."""


class Derived(Section):
    """Without `of`, it is an empty ROI for a clinician to fill."""

    of: Listed[Named] = ()
    """Start from the union of these structures. Without this key, the ROI is empty."""
    margin_mm: float = Field(default=0, ge=-100, le=100, strict=True)
    """Then grow by this much, up to 100 mm. A negative margin shrinks."""
    within: Listed[Named] = ()
    """Then keep what lies in any of these structures."""
    minus: Listed[Named] = ()
    """Then take these structures away."""
    type: Annotated[Role, BeforeValidator(in_capitals)] | None = None
    """Its RTROIInterpretedType. Without this key, a name that begins with GTV, CTV or PTV gives
    that type. Any other is `AVOIDANCE` if it has a margin, `within` or `minus`, and otherwise
    `ORGAN`."""
    colour: tuple[Byte, Byte, Byte] | None = None
    """Its red, green and blue, each from 0 to 255. Without this key, it has the usual colour of its
    name, or a paler one than its first source's."""

    @model_validator(mode="after")
    def has_a_start(self) -> Self:
        if not self.of and (self.margin_mm or self.within or self.minus):
            raise ValueError("`margin_mm`, `within` and `minus` need `of`")
        return self

    @property
    def sources(self) -> tuple[str, ...]:
        return *self.of, *self.within, *self.minus


def in_order(derived: Mapping[str, Derived]) -> list[str]:
    """The derived structures, each after those that it is made from."""
    names = {name.casefold(): name for name in derived}
    needs = {
        name: [names[key] for key in map(str.casefold, each.sources) if key in names]
        for name, each in derived.items()
    }
    return list(TopologicalSorter(needs).static_order())


def can_be_derived(derived: Mapping[str, Derived]) -> Mapping[str, Derived]:
    if len({name.casefold() for name in derived}) < len(derived):
        raise ValueError("two names differ only by case")
    try:
        in_order(derived)
    except CycleError as error:
        chain = " needs ".join(reversed(error.args[1]))
        raise ValueError(f"there is a cycle: {chain}") from None
    return derived


DerivedTable = Annotated[Mapping[NewName, Derived], AfterValidator(can_be_derived)]


class Template(Section):
    """Names are compared without regard to case."""

    structures: Structures = Structures()
    derived: DerivedTable = Field(default={})

    def among(self, sources: Collection[str]) -> Self:
        """Without its preferences for other sources, such as a model that a rule does not name."""
        kept = {name: each for name, each in self.structures.source.items() if each in sources}
        structures = self.structures.model_copy(update={"source": kept})
        return self.model_copy(update={"structures": structures})

    def mentions(self, name: str | None = None) -> Iterator[tuple[str, str]]:
        """Each place that names a structure, and that name. `name` is its own under [templates]."""
        structures, derived = tables_of(name)
        yield from ((f"{structures}.omit", each) for each in self.structures.omit)
        yield from ((f"{structures}.source", each) for each in self.structures.source)
        for made, recipe in self.derived.items():
            yield from ((f"{derived}.{made}", each) for each in recipe.sources)


class NamedTemplate(Structures):
    """A [templates.NAME]. It stands in the place of [structures] and [derived], whole."""

    derived: DerivedTable = Field(default={})

    @property
    def template(self) -> Template:
        structures = Structures(omit=self.omit, source=self.source)
        return Template(structures=structures, derived=self.derived)


def tables_of(name: str | None) -> tuple[str, str]:
    """Where the settings have a template's keys, and its derived structures."""
    if name is None:
        return "structures", "derived"
    return f"templates.{name}", f"templates.{name}.derived"
