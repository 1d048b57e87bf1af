"""Put one structure set together from all that was drawn on a scan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import SimpleITK as sitk

from agent.common.structure_names import Aliases
from agent.config.structure_set import Template, in_order
from agent.results.choice import key_of, pick, relevant
from agent.results.derived import derive, operands_of
from agent.results.partial_organs import PART_SUFFIX, with_partial_organs_flagged
from agent.results.template_names import in_template
from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.imaging.geometry import volume_cm3
from pipelines.quality import inspect, settle

ALL_OMITTED = Finding(
    "Every structure that was drawn is omitted. Check `omit` in the settings.",
    Outcome.SKIPPED,
    Code.NOTHING_DRAWN,
)


@dataclass(frozen=True)
class Assembled:
    """`used` are the structures that are sent, and those that are omitted but went into them.

    `made_from` has the names of all that went into each derived structure. `earlier_names` has
    the clinician's own name for each propagated organ that is sent under the template's.
    """

    sent: list[Structure]
    used: list[Structure]
    findings: list[Finding]
    made_from: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    earlier_names: Mapping[str, str] = field(default_factory=dict)


def assemble(drawn: Result, template: Template, aliases: Aliases, grid: sitk.Image) -> Assembled:
    """Pick, check, derive and omit structures. The masks are crops of the `grid`."""
    drawn, typed_names = in_template(drawn, template, aliases)
    drawn = with_partial_organs_flagged(drawn, template, aliases, grid)
    passed = gated(drawn, template, aliases, grid)
    organs = list(passed.structures)
    findings = list(passed.findings)
    if not organs:
        return Assembled([], [], findings)
    available = by_key(organs, aliases)
    omitted = {name.casefold() for name in template.structures.omit}
    recipes, needed = to_derive(template, available, omitted)
    made: dict[str, Structure] = {}
    made_from: dict[str, tuple[str, ...]] = {}
    for name in recipes:
        structure, notes = derive(name, template.derived[name], available, grid)
        if name.casefold() in available and not volume_cm3(structure.mask):
            continue  # an empty ROI displaces no model's structure of its name
        findings += notes
        made_from[name] = operands_of(template.derived[name], available, made_from)
        made[name] = available[name.casefold()] = structure

    def is_among(structure: Structure, names: set[str]) -> bool:
        return not names.isdisjoint([structure.name.casefold(), key_of(structure, aliases)])

    replaced = {name.casefold() for name in made}
    unwanted = omitted - needed
    whole = [each for each in organs if not is_among(each, replaced)]
    whole += [made[name] for name in template.derived if name in made]
    used = [each for each in whole if not is_among(each, unwanted)]
    sent = [each for each in used if not is_among(each, omitted)]
    if not any(volume_cm3(each.mask) for each in sent):
        return Assembled([], [], [ALL_OMITTED])
    keys = {name: name.casefold() for name in (*template.structures.omit, *template.derived)}
    keys |= {each.name: key_of(each, aliases) for each in drawn.structures}
    gone = {name for name, key in keys.items() if unwanted & {key, name.casefold()}}
    # An ROI that waits to be filled has beaten no model, so what a model says of it still counts.
    unfilled = {name.casefold() for name in made if not template.derived[name].of}
    winners = {name: None if key in unfilled else available.get(key) for name, key in keys.items()}
    # A source that failed to find a wanted organ is not idle: what it says of that counts.
    lacking = [each for each in drawn.structures if not (winners[each.name] or each.name in gone)]
    idle = {each.source for each in drawn.structures} - {each.source for each in used + lacking}
    typed_names |= {name + PART_SUFFIX: typed for name, typed in typed_names.items()}
    earlier_names = {
        e.name: typed_names[e.name] for e in sent if e.carried and e.name in typed_names
    }
    findings = list(relevant(findings, winners, gone, idle))
    return Assembled(sent, used, findings, made_from, earlier_names)


def by_key(organs: Sequence[Structure], aliases: Aliases) -> dict[str, Structure]:
    """Each organ under its casefolded name, and under the standard name that it stands for."""
    keyed = {key_of(each, aliases): each for each in reversed(organs)}
    return keyed | {each.name.casefold(): each for each in organs}


def gated(drawn: Result, template: Template, aliases: Aliases, grid: sitk.Image) -> Result:
    """One structure of each name, inspected. One that is in doubt by itself is left empty."""
    picked = pick(drawn, template.structures.source, aliases, grid)
    passed = inspect(picked, grid)
    organs = list(passed.structures)
    if not organs:
        return passed
    available = by_key(organs, aliases)
    omitted = {name.casefold() for name in template.structures.omit}
    _, needed = to_derive(template, available, omitted)
    unwanted = omitted - needed
    winners = {each.name: available.get(key_of(each, aliases)) for each in drawn.structures}
    findings = list(relevant(passed.findings, winners, unwanted, idle=()))
    wanted = [each for each in picked.structures if key_of(each, aliases) not in unwanted]
    emptied, findings = settle(wanted, findings, grid)
    kept = {each.name: each for each in organs} | emptied
    return Result([kept[each.name] for each in picked.structures if each.name in kept], findings)


def to_derive(
    template: Template, available: Mapping[str, Structure], omitted: set[str]
) -> tuple[list[str], set[str]]:
    """The names of the structures to derive, in order, and their sources' casefolded names.

    A clinician's structure stays in the place of a derived one, and any in that of an empty ROI.
    """
    names: list[str] = []
    needed: set[str] = set()
    for name in reversed(in_order(template.derived)):
        key = name.casefold()
        recipe = template.derived[name]
        existing = available.get(key)
        is_taken = existing and (existing.carried or not recipe.of)
        if not is_taken and (key in needed or key not in omitted):
            names.insert(0, name)
            needed.update(map(str.casefold, recipe.sources))
    return names, needed
