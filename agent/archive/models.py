"""The models that a site has, and which one of each kind is active."""

from __future__ import annotations

from pathlib import Path

from agent.archive.disk import write_file, write_folder
from pipelines.contract import InputError
from pipelines.models import BUNDLED, CARD, WEIGHTS, Model, models_in


class Shelf:
    """With no data folder it holds the bundled models alone."""

    def __init__(self, data_dir: Path | None) -> None:
        self.folder = data_dir and data_dir / "models"

    def all(self) -> list[Model]:
        return [*models_in(BUNDLED), *(models_in(self.folder) if self.folder else [])]

    def named(self, name: str) -> Model:
        models = {model.card.name: model for model in self.all()}
        if name not in models:
            raise InputError(f"There is no model '{name}'. The models are {', '.join(models)}.")
        return models[name]

    def active(self, kind: str) -> Model | None:
        """The site's choice, or else the bundled model of that kind."""
        if self.folder and (choice := self.folder / f"{kind}.active").exists():
            return self.named(choice.read_text("utf-8").strip())
        return next((model for model in models_in(BUNDLED) if model.card.kind == kind), None)

    def activate(self, model: Model) -> None:
        """A model from elsewhere is copied in first, so that its folder can go."""
        assert self.folder is not None
        weights, name = model.verified_weights(), model.card.name
        if not model.card.structures:
            raise InputError(f"{name} did not pass its validation, so it cannot be activated.")
        namesake = next((known for known in self.all() if known.card.name == name), None)
        if namesake is None:
            files = {WEIGHTS: weights.read_bytes(), CARD: (model.folder / CARD).read_bytes()}
            write_folder(self.folder / name, files)
        elif namesake.card != model.card:
            raise InputError(f"Another model is called '{name}'. Change the name in {CARD}.")
        write_file(self.folder / f"{model.card.kind}.active", f"{name}\n".encode())
