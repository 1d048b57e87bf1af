"""What every training run has: its site, its cases, the model that it starts from, and its card."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from agent.archive.models.approval import mark_scored_here
from agent.archive.models.store import ModelStore
from agent.archive.store import Archive
from agent.common.structure_names import Aliases
from agent.config.schema import Config
from agent.training.folder_cases import case_folders
from pipelines.contract import InputError
from pipelines.models import NAME_PATTERN, Model, ModelDestination

Item = TypeVar("Item")


class BadOptionError(InputError):
    exit_code = 2


class RunProgress(Protocol):
    """Where a run reports how far it has come."""

    def say(self, message: str) -> None: ...

    def track(self, items: Sequence[Item], description: str) -> Iterable[Item]: ...

    def stage(self, name: str, steps: int) -> Callable[[int, float], None]: ...


@dataclass(frozen=True)
class Run:
    """With no `cases` it learns from the archive. With no `validation` it sets some cases aside."""

    config: Config | None
    progress: RunProgress
    out: Path
    name: str | None
    data: str
    credit: str
    cases: Path | None = None
    validation: Path | None = None
    start: str | None = None

    def __post_init__(self) -> None:
        learning, scoring = (
            {folder.resolve() for folder in case_folders(root)} if root else set()
            for root in (self.cases, self.validation)
        )
        if shared := learning & scoring:
            raise InputError(f"{min(shared)} is both a training and a validation case.")

    @property
    def model_store(self) -> ModelStore:
        return ModelStore(self.config.data_dir if self.config else None)

    @property
    def aliases(self) -> Aliases:
        return self.config.spellings if self.config else {}

    def archive(self) -> Archive:
        assert self.config is not None
        return Archive.of(self.config, must_exist=True)

    def starting_model(self, kind: str) -> Model | None:
        model = self.model_store.find(self.start) if self.start else None
        if model and model.card.kind != kind:
            raise InputError(f"{model.card.name} is a {model.card.kind} model.")
        return model

    def destination(self, earlier: Model | None = None) -> ModelDestination:
        is_demo = self.model_store.is_demo or bool(earlier and earlier.is_demo)
        return make_destination(self.out, self.name, self.data, self.credit, is_demo)


@dataclass(frozen=True)
class Trained:
    """`wanted` are the structures that it was to learn."""

    model: Model
    wanted: Sequence[str] = ()

    @classmethod
    def on_patients(cls, model: Model, wanted: Sequence[str] = ()) -> Trained:
        if model.card.structures:
            mark_scored_here(model)
        return cls(model, wanted)

    @property
    def withheld(self) -> list[str]:
        return [name for name in self.wanted if name not in self.model.card.structures]


def make_destination(
    out: Path, name: str | None, data: str, credit: str, is_demo: bool = False
) -> ModelDestination:
    name = name or out.resolve().name
    if not re.fullmatch(NAME_PATTERN, name):
        raise BadOptionError("For --name, use up to 40 letters, digits, dots and dashes.")
    out.mkdir(parents=True, exist_ok=True)
    return ModelDestination(out, name, data, credit, is_demo)
