"""Whether the settings name structures that are drawn, under names that a TPS takes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

from agent.archive.models.store import ModelStore
from agent.common.structure_names import every_name, standard_name
from agent.config.plugins import is_planning, load_pipeline, may_join
from agent.config.schema import Config, Party, own_pipelines
from agent.config.section import nearest
from agent.config.structure_set import LONGEST_NAME
from agent.inputs.models import choose_models
from pipelines.contract import InputError

TARGET = re.compile("[GC]TV", re.IGNORECASE)  # a clinician's may be propagated from an earlier CT


class DrawnStructures:
    """What some rules draw, by source. A plug-in may draw others, and not list them."""

    def __init__(self, config: Config, rules: list[str]) -> None:
        self.sources: dict[str, set[str]] = {}
        self.has_unlisted = False
        for name in rules:
            rule = config.rules[name]
            pipeline = load_pipeline(rule.pipeline or "")
            models = choose_models(pipeline, ModelStore(config.data_dir), rule.models).all
            self.sources |= {model.card.name: set(model.card.structures) for model in models}
            drawn = [each for model in models for each in model.card.structures]
            self.sources[name] = {*pipeline.structures, *drawn}
            self.has_unlisted |= not pipeline.structures and rule.pipeline not in own_pipelines()
        self.names = {each for names in self.sources.values() for each in names}

    def has(self, name: str, source: str | None = None) -> bool:
        names = self.sources[source] if source else self.names
        return name.casefold() in map(str.casefold, names) or (
            self.has_unlisted and not (source and names)
        )


def structure_faults(config: Config) -> Iterator[str]:
    with suppress(InputError, OSError):  # the rule's own check reports that
        rules = [name for name, rule in config.rules.items() if rule.enabled and rule.pipeline]
        planning_rules = [name for name in rules if is_planning(config.rules[name])]
        joining_rules = [
            name for name in rules if any(may_join(name, other, config) for other in planning_rules)
        ]
        planning = DrawnStructures(config, planning_rules + joining_rules)
        everything = DrawnStructures(config, rules)
        yield from template_faults(config, planning)
        omitted = {name.casefold() for name in config.structures.omit}
        sent = {
            each for each in (*planning.names, *config.derived) if each.casefold() not in omitted
        }
        yield from second_body(sent, config, {})
        for name, party in config.destinations.items():
            place = f"{config.table_of(name)}.structures"
            for fault in destination_faults(party, config, everything, sent):
                yield f"{place}: {fault}"


def second_body(sent: set[str], config: Config, retyped: Mapping[str, str]) -> Iterator[str]:
    types = {
        "External": "EXTERNAL",
        **{n: each.type for n, each in config.derived.items()},
        **retyped,
    }
    if len(bodies := sorted(name for name in sent if types.get(name) == "EXTERNAL")) > 1:
        yield f"{' and '.join(bodies)} are both EXTERNAL. Omit one."


def template_faults(config: Config, available: DrawnStructures) -> Iterator[str]:
    derived = {name.casefold() for name in config.derived}
    for place, name in config.mentions():
        is_standard = name.casefold() in map(str.casefold, every_name())
        if available.has(name) or name.casefold() in derived or TARGET.match(name):
            continue
        if not is_standard:
            yield f"{place}: {unknown(name, [*available.names, *config.derived])}"
        elif place != "structures.omit":
            yield f"{place}: no active model draws `{name}`. Activate one that does."
    for name, source in config.structures.source.items():
        if source not in available.sources:
            choices = ", ".join(available.sources)
            yield f"structures.source: `{source}` is no active model or rule. They are {choices}."
        elif available.has(name) and not available.has(name, source):
            yield f"structures.source: `{source}` does not draw `{name}`."


def destination_faults(
    party: Party, config: Config, available: DrawnStructures, sent: set[str]
) -> Iterator[str]:
    """Faults in a destination's table of structures, which goes by exact names."""
    known = {*available.names, *config.derived, *every_name()}
    for name, look in party.structures.items():
        is_miscased = name.casefold() in map(str.casefold, known)
        if name not in known and (
            is_miscased or not (available.has_unlisted or TARGET.match(name))
        ):
            yield unknown(name, sorted(known))
        if look.name and len(look.name) > LONGEST_NAME:
            yield f"`{look.name}` has {len(look.name)} characters; TG-263 allows {LONGEST_NAME}."
    retyped = {name: look.type for name, look in party.structures.items() if look.type}
    if "EXTERNAL" in retyped.values():  # it may be a plug-in's that does not list its structures
        unlisted: set[str] = set()
        if available.has_unlisted:
            unlisted = retyped.keys() - available.names - set(config.structures.omit)
        yield from second_body({*sent, *unlisted}, config, retyped)
    renamed = {name: look.name for name, look in party.structures.items() if look.name}
    labels = Counter(renamed.get(name, name).casefold() for name in sent | renamed.keys())
    for name, label in renamed.items():
        if labels[label.casefold()] > 1:
            yield f"{name} is called `{label}`, as another structure is. Rename or omit one."


def unknown(name: str, known: list[str]) -> str:
    hint = nearest(standard_name(name) or name, known) or "`contourd models` lists them."
    return f"no structure is called `{name}`. {hint}"
