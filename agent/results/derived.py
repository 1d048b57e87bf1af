"""Make the site's derived structures from those of a set."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import SimpleITK as sitk

from agent.archive.tables.json_types import DERIVED
from agent.common.structure_names import OTHER_COLOUR, Colour, colour_of
from agent.config.structure_set import Derived
from agent.dicom.images.uneven_spacing import crop_in_slabs
from pipelines.contract import Code, Finding, Role, Structure
from pipelines.imaging.geometry import cropped, nothing_on, touches_edge, volume_cm3
from pipelines.imaging.margins import combine

TARGETS: tuple[Role, ...] = ("GTV", "CTV", "PTV")


def derive(
    name: str, recipe: Derived, available: Mapping[str, Structure], grid: sitk.Image
) -> tuple[Structure, list[Finding]]:
    """Make one structure from those that are `available`, which are keyed by casefolded name.

    Made from only some of its operands it would belie its name, so it is then an empty ROI.
    """

    def found(names: Iterable[str]) -> list[Structure]:
        return [available[key] for key in map(str.casefold, names) if key in available]

    of = found(recipe.of)
    within = found(recipe.within)
    minus = found(recipe.minus)
    empty = Structure(
        name=name,
        mask=nothing_on(grid),
        role=recipe.type or role_of(name, recipe),
        open_ended=any(each.open_ended for each in of),
        source=DERIVED,
        colour=recipe.colour or colour_for(name, of),
    )
    if not recipe.of:  # for a clinician to fill
        return empty, []
    if causes := " and ".join(missing_operands(recipe, available)):
        return empty, [note_on(name, f"is empty, since {causes}")]
    bounds = [each.mask for each in within] if within else None
    mask = combine(grid, [e.mask for e in of], recipe.margin_mm, bounds, [e.mask for e in minus])
    made = replace(empty, mask=cropped(crop_in_slabs(mask, grid)))
    if not volume_cm3(made.mask):
        return empty, [note_on(name, "is empty: nothing of its sources is left")]
    if partial := ", ".join(each.name for each in (*of, *within, *minus) if each.cut):
        cause = f"is incomplete, since part of {partial} is missing"
        return replace(made, cut=True), [note_on(name, cause, Code.STRUCTURE_CUT)]
    if not made.open_ended and touches_edge(made.mask, grid):
        cause = "is cut off by the scan's end"
        return replace(made, cut=True), [note_on(name, cause, Code.STRUCTURE_CUT)]
    return made, []


def missing_operands(recipe: Derived, available: Mapping[str, Structure]) -> Iterator[str]:
    for name in dict.fromkeys(recipe.sources):
        operand = available.get(name.casefold())
        if operand is None:
            yield f"the set has no {name}"
        elif not volume_cm3(operand.mask):
            yield f"{operand.name} is empty"


def operands_of(
    recipe: Derived, available: Mapping[str, Structure], known: Mapping[str, tuple[str, ...]]
) -> tuple[str, ...]:
    """The names of all that goes into it. Those of earlier derived structures are `known`."""
    direct = [available[key].name for key in map(str.casefold, recipe.sources) if key in available]
    indirect = [name for each in direct for name in known.get(each, ())]
    return tuple(dict.fromkeys([*direct, *indirect]))


def emptied_by_reviewer(name: str, left_out: Sequence[str]) -> Finding:
    return note_on(name, f"is empty, since the reviewer left out {', '.join(left_out)}")


def note_on(name: str, text: str, code: Code = Code.STRUCTURE_MISSING) -> Finding:
    return Finding(f"{name} {text}.", code=code, structures=(name,))


def role_of(name: str, recipe: Derived) -> Role:
    is_helper = recipe.margin_mm or recipe.minus or recipe.within
    general: Role = "AVOIDANCE" if is_helper else "ORGAN"
    return next((role for role in TARGETS if name.upper().startswith(role)), general)


def colour_for(name: str, of: list[Structure]) -> Colour | None:
    """Unless its name has a colour, a paler one than that of its first source."""
    if not of or colour_of(name) != OTHER_COLOUR:
        return None
    red, green, blue = ((each + 255) // 2 for each in of[0].colour or colour_of(of[0].name))
    return red, green, blue
