"""The pipelines that are installed, by way of their entry points."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from typing import get_args

from agent.config.rules import Rule
from agent.config.schema import Config, ConfigError
from pipelines.contract import (
    Code,
    ModelNeed,
    Need,
    NeedsPairedCT,
    NeedsTimeSeries,
    NeedsVariants,
    NeedsVolume,
    Pipeline,
)

GROUP = "contourd.pipelines"
SCANS = (NeedsVolume, NeedsVariants, NeedsTimeSeries, NeedsPairedCT)


class PluginError(ConfigError):
    code = Code.PIPELINE_FAULT


@cache
def load_pipeline(name: str) -> Pipeline:
    installed = entry_points(group=GROUP)
    if name not in installed.names:
        raise ConfigError(
            f"There is no pipeline '{name}'. Installed: {', '.join(sorted(installed.names))}."
        )
    entry = installed[name]
    blame = f"The pipeline '{name}' is at fault:"
    try:
        pipeline = entry.load()
    except (Exception, SystemExit) as error:
        raise PluginError(
            f"{blame} {entry.value} cannot be imported ({type(error).__name__}: {error}). Correct "
            "or reinstall its package, or turn off the rules that name it."
        ) from error
    if not isinstance(pipeline, Pipeline):
        raise PluginError(f"{blame} {entry.value} is not a pipelines.contract.Pipeline.")
    if fault := next(faults_of(pipeline), None):
        raise PluginError(f"{blame} {fault}")
    return pipeline


def is_plugin(pipeline: Pipeline) -> bool:
    return not str(getattr(pipeline.run, "__module__", "")).startswith("pipelines.")


def faults_of(pipeline: Pipeline) -> Iterator[str]:
    """Each check relies on those before it, so take only the first."""
    inputs = pipeline.inputs
    if not isinstance(pipeline.version, str):
        yield f'`version` is {pipeline.version!r}; it must be text, such as "1".'
    if not isinstance(inputs, Mapping) or not all(isinstance(name, str) for name in inputs):
        yield '`inputs` must map names to needs, as in {"ct": NeedsVolume()}.'
    for name, need in inputs.items():
        if isinstance(need, ModelNeed):
            if not isinstance(need.kind, str) or not (need.load is None or callable(need.load)):
                yield f"the input '{name}' needs text as `kind`, and a function or None as `load`."
        elif type(need) not in get_args(Need):
            yield f"the input '{name}' is {need!r}; it must be one of {listed(get_args(Need))}."
    drawn = pipeline.structures
    if not isinstance(drawn, list | tuple) or not all(isinstance(name, str) for name in drawn):
        yield '`structures` must be a list of names, such as ["Bones"].'
    scans = [name for name, need in inputs.items() if isinstance(need, SCANS)]
    if pipeline.draws_on not in scans:
        valid = " or ".join(map(repr, scans)) or f"one of {listed(SCANS)}"
        yield f"`draws_on` is {pipeline.draws_on!r}; it must name an input that is a scan: {valid}."
    try:
        with suppress(ValueError):  # a compiled function may not say what it takes
            inspect.signature(pipeline.run, follow_wrapped=False).bind(**inputs)
    except TypeError as error:
        yield f"`run` must be a function that takes {', '.join(inputs)} by keyword: {error}."


def listed(needs: tuple[type, ...]) -> str:
    return ", ".join(f"{need.__name__}()" for need in needs)


def pipelines_in_use(config: Config) -> dict[str, Pipeline]:
    names = [rule.pipeline for rule in config.rules.values() if rule.enabled and rule.pipeline]
    return {name: load_pipeline(name) for name in names}


def is_planning(rule: Rule) -> bool:
    """Whether it makes a planning CT's set, which takes the site's template and other rules."""
    if not rule.pipeline or (pipeline := load_pipeline(rule.pipeline)).makes_labels:
        return False
    return rule.structure_set == "planning" if rule.structure_set else pipeline.plans


def may_join(rule_name: str, planning_name: str, config: Config) -> bool:
    """Whether one rule's structures can go into another's set, and still go where they should."""
    rule, planning = config.rules[rule_name], config.rules[planning_name]
    if not rule.pipeline or rule.structure_set or is_planning(rule) or not is_planning(planning):
        return False
    pipeline = load_pipeline(rule.pipeline)
    scans = [need for need in pipeline.inputs.values() if not isinstance(need, ModelNeed)]
    return (
        scans == [NeedsVolume()]
        and not pipeline.makes_labels
        and rule.release in ("auto", planning.release)
        and config.destinations_of(rule_name).keys() == config.destinations_of(planning_name).keys()
    )


def needs_of_kind(kind: str) -> list[ModelNeed]:
    """A faulty plug-in must not stand in the way of other pipelines' models."""
    needs: list[ModelNeed] = []
    for name in sorted(entry_points(group=GROUP).names):
        with suppress(PluginError):
            needs += model_needs(load_pipeline(name)).values()
    return [need for need in needs if need.kind == kind]


def model_needs(pipeline: Pipeline) -> dict[str, ModelNeed]:
    return {name: need for name, need in pipeline.inputs.items() if isinstance(need, ModelNeed)}
