"""Give organs the template's names and looks, so that a re-plan's set reads as the first did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from agent.common.structure_names import Aliases, colour_of, squash, standard_name, stands_for
from agent.config.structure_set import Derived, Template
from agent.results.derived import TARGETS
from pipelines.contract import Finding, Result, Structure


def in_template(
    drawn: Result, template: Template, aliases: Aliases
) -> tuple[Result, dict[str, str]]:
    """Also returns the clinician's name for each propagated organ that has got another."""
    recipes = {name.casefold(): recipe for name, recipe in template.derived.items()}
    offered = list(drawn.structures)
    by_models = {e.name: e for e in reversed(offered) if not e.carried}
    names = names_for_propagated(offered, template, aliases)
    structures = []
    for each in offered:
        if each.carried and each.name in names:
            name = names[each.name]
            colour = by_models[name].colour if name in by_models else None
            each = replace(each, name=name, colour=colour or colour_of(name))
        recipe = recipes.get(each.name.casefold())
        structures.append(with_look(each, recipe) if recipe and is_organ(each) else each)
    sources = {each.source for each in offered if each.carried}

    def renamed(finding: Finding) -> Finding:
        if finding.source not in sources:
            return finding
        return replace(finding, structures=tuple(names.get(n, n) for n in finding.structures))

    findings = [renamed(each) for each in drawn.findings]
    earlier_names = {new: old for old, new in names.items() if new != old}
    return replace(drawn, structures=structures, findings=findings), earlier_names


def is_organ(structure: Structure) -> bool:
    return structure.role not in (*TARGETS, "EXTERNAL")


def with_look(organ: Structure, recipe: Derived) -> Structure:
    return replace(organ, colour=recipe.colour or organ.colour, role=recipe.type or organ.role)


def names_for_propagated(
    structures: Sequence[Structure], template: Template, aliases: Aliases
) -> dict[str, str]:
    """By the clinician's names. Of two that stand for one organ, neither is preferred."""
    empty_rois = [name for name, recipe in template.derived.items() if not recipe.of]
    by_models = {squash(each.name): each.name for each in structures if not each.carried}
    names = {}
    for organ in (each for each in structures if each.carried and is_organ(each)):
        standard = standard_name(organ.name, aliases)
        filled = next((n for n in empty_rois if stands_for(organ.name, standard, n)), None)
        if name := filled or standard or by_models.get(squash(organ.name)):
            names[organ.name] = name
    claims = Counter(names.get(e.name, e.name).casefold() for e in structures if e.carried)
    return {old: new for old, new in names.items() if old == new or claims[new.casefold()] == 1}
