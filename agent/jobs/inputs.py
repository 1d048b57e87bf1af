"""Fill a pipeline's declared inputs. Each kind of need has one way to be found and loaded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent.archive.models import Shelf
from agent.archive.tables import Instance
from agent.dicom.files import read_header
from agent.dicom.stacks import Stack, lay_out
from agent.dicom.volumes import load_volume
from agent.routing.catalogue import Catalogue, SeriesView
from agent.routing.doubts import doubts_about
from agent.routing.facts import derive_facts
from pipelines.contract import Finding, InputError, NeedsModel, NeedsVolume, Pipeline, Scan
from pipelines.models import Model


class LackingError(InputError):
    """Something that may yet arrive. The series is routed again when more of its patient does."""


@dataclass(frozen=True)
class Found:
    files: Sequence[Instance]
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Loaded:
    """`stack` holds the slices that contours on this input are written to."""

    value: Any
    stack: Stack | None = None


@dataclass(frozen=True)
class Supply:
    """`find` runs in routing and reads headers alone. `load` runs in the worker."""

    find: Callable[[Any, SeriesView, Catalogue], Found]
    load: Callable[[Any, Sequence[Path]], Loaded]


def find_volume(_: NeedsVolume, view: SeriesView, __: Catalogue) -> Found:
    stack = view.layout.only_stack()
    return Found(view.files_of(stack.headers), list(doubts_about(view, stack)))


def load_scan(_: NeedsVolume, paths: Sequence[Path]) -> Loaded:
    layout = lay_out([read_header(path) for path in paths])
    stack = layout.only_stack()
    return Loaded(Scan(load_volume(stack), derive_facts(layout)), stack)


SUPPLIES: dict[type, Supply] = {NeedsVolume: Supply(find_volume, load_scan)}


def find_inputs(pipeline: Pipeline, view: SeriesView, catalogue: Catalogue) -> dict[str, Found]:
    """Models are left out: they are no part of a job's identity, and are chosen when it runs."""
    return {
        name: SUPPLIES[type(need)].find(need, view, catalogue)
        for name, need in pipeline.inputs.items()
        if not isinstance(need, NeedsModel)
    }


def choose_models(pipeline: Pipeline, shelf: Shelf) -> dict[str, Model | None]:
    models = {}
    for name, need in pipeline.inputs.items():
        if isinstance(need, NeedsModel):
            models[name] = shelf.active(need.kind)
            if models[name] is None and not need.optional:
                raise InputError(
                    f"No {need.kind} model is active. Choose one with `contourd models activate`."
                )
    return models
