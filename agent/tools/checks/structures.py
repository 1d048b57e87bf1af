"""Whether the settings name structures that are drawn, under names that a TPS takes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from agent.archive.models.store import ModelStore
from agent.common.structure_names import every_name, is_one_piece, standard_name
from agent.config.parties import Party
from agent.config.plugins import is_planning, load_pipeline, may_join
from agent.config.schema import Config, own_pipelines
from agent.config.section import nearest
from agent.config.structure_set import LONGEST_NAME, Template, tables_of
from agent.inputs.models import choose_models
from pipelines.contract import InputError
from pipelines.imported.published import MODELS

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


def templates_in_use(config: Config) -> Iterator[tuple[str | None, DrawnStructures]]:
    """Each one's name, and what the rules that use it draw, with those that join them."""
    rules = rules_that_draw(config)
    planning = [name for name in rules if is_planning(config.rules[name])]
    for title in dict.fromkeys(config.rules[name].template for name in planning) or [None]:
        own = [name for name in planning if config.rules[name].template == title]
        joining = [name for name in rules if any(may_join(name, other, config) for other in own)]
        yield title, DrawnStructures(config, own + joining)


def rules_that_draw(config: Config) -> list[str]:
    return [name for name, rule in config.rules.items() if rule.enabled and rule.pipeline]


def structure_faults(config: Config) -> list[str]:
    faults: list[str] = []
    with suppress(InputError, OSError):  # the rule's own check reports that
        rules = rules_that_draw(config)
        everything = DrawnStructures(config, rules)
        for name in rules:
            if config.rules[name].template and not is_planning(config.rules[name]):
                faults.append(f"rules.{name}: it makes no planning set, so it takes no `template`.")
        for title, drawn in templates_in_use(config):
            template = config.template_named(title)
            faults += template_faults(template, title, drawn, ModelStore(config.data_dir))
            omitted = {name.casefold() for name in template.structures.omit}
            sent = {e for e in (*drawn.names, *template.derived) if e.casefold() not in omitted}
            faults += second_body(sent, template, {})
            for name, party in config.destinations.items():
                place = f"{config.table_of(name)}.structures"
                found = destination_faults(party, config, template, everything, sent)
                faults += (f"{place}: {fault}" for fault in found)
    return list(dict.fromkeys(faults))


def undrawn_organs(config: Config) -> Iterator[str]:
    """Notes on the organs that a template has as empty ROIs, and that no active model fills."""
    with suppress(InputError, OSError):  # the rule's own check reports that
        for title, drawn in templates_in_use(config):
            template = config.template_named(title)
            omitted = {name.casefold() for name in template.structures.omit}
            lacking = []
            table = tables_of(title)[1]
            for name, recipe in template.derived.items():
                organ = standard_name(name)
                if recipe.of or not organ or not is_one_piece(organ) or name.casefold() in omitted:
                    continue
                if organ.casefold() != name.casefold():
                    yield f"{table}: a model fills `{name}` only if you call it `{organ}`."
                elif not drawn.has(organ):
                    lacking.append(organ)
            for names, remedy in remedies_for(lacking, ModelStore(config.data_dir)):
                yield f"{table}: no active model draws {', '.join(names)}. {remedy}"


def remedies_for(names: Sequence[str], model_store: ModelStore) -> Iterator[tuple[list[str], str]]:
    """The names in groups, each with its model. The site's own models come first."""
    offers = {}
    for model in model_store.all():
        name = model.card.name
        remedy = f"To get a model that does, run `contourd models activate {name}`."
        if model_store.is_active(model):
            remedy = f"The model {name} does, but the rule does not use it."
        offers[remedy] = model.card.structures
    for published in MODELS.values():
        untried = "" if published.tried else "; it has not been run on a real CT"
        remedy = f"To get a model that does, run `contourd models get {published.name}`{untried}."
        offers[remedy] = tuple(published.structures)
    left = list(names)
    for remedy, structures in offers.items():
        offered = {each.casefold() for each in structures}
        if found := [name for name in left if name.casefold() in offered]:
            left = [name for name in left if name not in found]
            yield found, remedy
    if left:
        yield left, "Nor does any published model that contourd knows."


def second_body(sent: set[str], template: Template, retyped: Mapping[str, str]) -> Iterator[str]:
    types = {
        "External": "EXTERNAL",
        **{n: each.type for n, each in template.derived.items()},
        **retyped,
    }
    if len(bodies := sorted(name for name in sent if types.get(name) == "EXTERNAL")) > 1:
        yield f"{' and '.join(bodies)} are both EXTERNAL. Omit one."


def template_faults(
    template: Template, title: str | None, available: DrawnStructures, model_store: ModelStore
) -> Iterator[str]:
    derived = {name.casefold() for name in template.derived}
    table = tables_of(title)[0]
    for place, name in template.mentions(title):
        is_standard = name.casefold() in map(str.casefold, every_name())
        if available.has(name) or name.casefold() in derived or TARGET.match(name):
            continue
        if not is_standard:
            yield f"{place}: {unknown(name, [*available.names, *template.derived])}"
        elif place != f"{table}.omit":
            ((_, remedy),) = remedies_for([name], model_store)
            yield f"{place}: no active model draws `{name}`. {remedy}"
    for name, source in template.structures.source.items():
        if source not in available.sources:
            choices = ", ".join(available.sources)
            yield (
                f"{table}.source: `{source}` is not an active model or a rule. They are {choices}."
            )
        elif available.has(name) and not available.has(name, source):
            yield f"{table}.source: `{source}` does not draw `{name}`."


def destination_faults(
    party: Party, config: Config, template: Template, available: DrawnStructures, sent: set[str]
) -> Iterator[str]:
    """Faults in a destination's table of structures, which goes by exact names."""
    known = {*available.names, *config.derived, *every_name()}
    known.update(name for each in config.templates.values() for name in each.derived)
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
            unlisted = retyped.keys() - available.names - set(template.structures.omit)
        yield from second_body({*sent, *unlisted}, template, retyped)
    renamed = {name: look.name for name, look in party.structures.items() if look.name}
    labels = Counter(renamed.get(name, name).casefold() for name in sent | renamed.keys())
    for name, label in renamed.items():
        if labels[label.casefold()] > 1:
            yield f"{name} is called `{label}`, as another structure is. Rename or omit one."


def unknown(name: str, known: list[str]) -> str:
    hint = nearest(standard_name(name) or name, known) or "`contourd models` lists them."
    return f"no structure is called `{name}`. {hint}"
