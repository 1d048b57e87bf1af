"""Make the site's derived structures from those of a set."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace

import SimpleITK as sitk

from agent.archive.records import DERIVED
from agent.common.structure_names import OTHER_COLOUR, Colour, colour_of
from agent.config.structure_set import Derived
from agent.dicom.spacing import crop_in_slabs
from pipelines.contract import Code, Finding, Role, Structure
from pipelines.imaging.geometry import cropped, nothing_on, touches_edge, volume_cm3
from pipelines.imaging.margins import combine

TARGETS: tuple[Role, ...] = ("GTV", "CTV", "PTV")


def derive(
    name: str, recipe: Derived, there: Mapping[str, Structure], blanks: Set[str], grid: sitk.Image
) -> tuple[Structure | None, list[Finding]]:
    """From what is `there`, by casefolded name. Made from only some sources, it counts as cut.

    So it does with `blanks`, the ROIs that a clinician has yet to fill.
    """

    def found(names: Iterable[str]) -> list[Structure]:
        return [there[key] for key in map(str.casefold, names) if key in there]

    def note(text: str, code: Code = Code.STRUCTURE_MISSING) -> Finding:
        return Finding(f"{name} {text}.", code=code)

    of, within, minus = map(found, (recipe.of, recipe.within, recipe.minus))
    lacking = " or ".join(each for each in recipe.sources if each.casefold() not in there)
    if (recipe.of and not of) or (recipe.within and not within):
        return None, [note(f"is left out, since the set has no {lacking}")]
    bounds = [each.mask for each in within] if within else None
    mask = combine(grid, [e.mask for e in of], recipe.margin_mm, bounds, [e.mask for e in minus])
    made = Structure(
        name,
        cropped(crop_in_slabs(mask, grid)),
        role=recipe.type or role_of(name, recipe),
        open_ended=any(each.open_ended for each in of),
        source=DERIVED,
        colour=recipe.colour or colour_for(name, of),
    )
    if not volume_cm3(made.mask):
        had_any = any(volume_cm3(each.mask) for each in of)
        notes = [note("is empty: nothing of its sources is left")] if had_any else []
        return replace(made, mask=nothing_on(grid)), notes
    notes = [note(f"is incomplete, since the set has no {lacking}")] if lacking else []
    notes += [
        note(f"is incomplete, since {each} is still empty")
        for each in recipe.sources
        if each.casefold() in blanks
    ]
    if any(each.cut for each in of):
        return replace(made, cut=True), notes
    if not made.open_ended and touches_edge(made.mask, grid):
        notes.append(note("is cut off by the scan's end", Code.STRUCTURE_CUT))
    return replace(made, cut=bool(notes)), notes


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
