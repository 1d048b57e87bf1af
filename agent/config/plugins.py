"""The pipelines that are installed, by way of their entry points."""

from __future__ import annotations

from functools import cache
from importlib.metadata import entry_points

from agent.config.schema import Config, ConfigError
from pipelines.contract import NeedsModel, Pipeline

GROUP = "contourd.pipelines"


@cache
def load_pipeline(name: str) -> Pipeline:
    installed = entry_points(group=GROUP)
    if name not in installed.names:
        raise ConfigError(
            f"There is no pipeline '{name}'. Installed: {', '.join(sorted(installed.names))}."
        )
    pipeline = installed[name].load()
    if not isinstance(pipeline, Pipeline):
        raise ConfigError(f"{installed[name].value} is not a pipelines.contract.Pipeline.")
    return pipeline


def pipelines_in_use(config: Config) -> dict[str, Pipeline]:
    names = [rule.pipeline for rule in config.rules.values() if rule.enabled and rule.pipeline]
    return {name: load_pipeline(name) for name in names}


def needs_of_kind(kind: str) -> list[NeedsModel]:
    return [
        need
        for name in sorted(entry_points(group=GROUP).names)
        for need in model_needs(load_pipeline(name)).values()
        if need.kind == kind
    ]


def model_needs(pipeline: Pipeline) -> dict[str, NeedsModel]:
    return {name: need for name, need in pipeline.inputs.items() if isinstance(need, NeedsModel)}
