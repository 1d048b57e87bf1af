"""Put one structure set together from all that was drawn on a scan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import SimpleITK as sitk

from agent.common.structure_names import Aliases
from agent.config.structure_set import Template
from agent.results.choice import key_of, pick, relevant
from agent.results.derived import derive, operands_of
from agent.results.partial_organs import with_parts_marked
from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.imaging.geometry import volume_cm3
from pipelines.quality import inspect, settle

ALL_OMITTED = Finding(
    "Every structure that was drawn is omitted.", Outcome.SKIPPED, Code.NOTHING_DRAWN
)


@dataclass(frozen=True)
class Assembled:
    """`used` are the structures that are sent, and those that are omitted but went into them.

    `made_from` has the names of all that went into each derived structure.
    """

    sent: list[Structure]
    used: list[Structure]
    findings: list[Finding]
    made_from: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


def assemble(drawn: Result, template: Template, aliases: Aliases, grid: sitk.Image) -> Assembled:
    """The masks are crops of the grid."""
    drawn = with_parts_marked(drawn, template, aliases, grid)
    passed = gated(drawn, template, aliases, grid)
    organs, findings = list(passed.structures), list(passed.findings)
    if not organs:
        return Assembled([], [], findings)
    there = by_key(organs, aliases)
    omitted = {name.casefold() for name in template.structures.omit}
    recipes, needed = to_derive(template, there, omitted)
    made, made_from = {}, dict[str, tuple[str, ...]]()
    for name in recipes:
        structure, notes = derive(name, template.derived[name], there, grid)
        if name.casefold() in there and not volume_cm3(structure.mask):
            continue  # an empty ROI displaces no model's structure of its name
        findings += notes
        made_from[name] = operands_of(template.derived[name], there, made_from)
        made[name] = there[name.casefold()] = structure

    def is_among(structure: Structure, names: set[str]) -> bool:
        return not names.isdisjoint([structure.name.casefold(), key_of(structure, aliases)])

    replaced, unwanted = {name.casefold() for name in made}, omitted - needed
    whole = [each for each in organs if not is_among(each, replaced)]
    whole += [made[name] for name in template.derived if name in made]
    used = [each for each in whole if not is_among(each, unwanted)]
    sent = [each for each in used if not is_among(each, omitted)]
    if not any(volume_cm3(each.mask) for each in sent):
        return Assembled([], [], [ALL_OMITTED])
    keys = {name: name.casefold() for name in (*template.structures.omit, *template.derived)}
    keys |= {each.name: key_of(each, aliases) for each in drawn.structures}
    gone = {name for name, key in keys.items() if unwanted & {key, name.casefold()}}
    winners = {name: there.get(key) for name, key in keys.items()}
    # A source that failed to find a wanted organ is not idle: what it says of that counts.
    lacking = [each for each in drawn.structures if not (winners[each.name] or each.name in gone)]
    idle = {each.source for each in drawn.structures} - {each.source for each in used + lacking}
    return Assembled(sent, used, list(relevant(findings, winners, gone, idle)), made_from)


def by_key(organs: Sequence[Structure], aliases: Aliases) -> dict[str, Structure]:
    """Under each one's casefolded name, and under what it stands for."""
    keyed = {key_of(each, aliases): each for each in reversed(organs)}
    return keyed | {each.name.casefold(): each for each in organs}


def gated(drawn: Result, template: Template, aliases: Aliases, grid: sitk.Image) -> Result:
    """One structure of each name, inspected. One that is in doubt by itself is left empty."""
    picked = pick(drawn, template.structures.source, aliases, grid)
    passed = inspect(picked, grid)
    if not (organs := list(passed.structures)):
        return passed
    there = by_key(organs, aliases)
    omitted = {name.casefold() for name in template.structures.omit}
    unwanted = omitted - to_derive(template, there, omitted)[1]
    winners = {each.name: there.get(key_of(each, aliases)) for each in drawn.structures}
    findings = list(relevant(passed.findings, winners, unwanted, idle=()))
    wanted = [each for each in picked.structures if key_of(each, aliases) not in unwanted]
    emptied, findings = settle(wanted, findings, grid)
    kept = {each.name: each for each in organs} | emptied
    return Result([kept[each.name] for each in picked.structures if each.name in kept], findings)


def to_derive(
    template: Template, there: Mapping[str, Structure], omitted: set[str]
) -> tuple[list[str], set[str]]:
    """Their names in order, and the casefolded names of their sources.

    A clinician's structure stays in the place of a derived one, and any in that of an empty ROI.
    """
    names, needed = list[str](), set[str]()
    for name in reversed(template.in_order()):
        recipe, namesake = template.derived[name], there.get(key := name.casefold())
        is_taken = namesake and (namesake.carried or not recipe.of)
        if not is_taken and (key in needed or key not in omitted):
            names.insert(0, name)
            needed.update(map(str.casefold, recipe.sources))
    return names, needed
