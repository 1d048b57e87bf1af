"""The models that a site has, and which of them are active."""

from __future__ import annotations

from pathlib import Path

from agent.common.disk import write_file, write_folder
from agent.config.plugins import needs_of_kind
from pipelines.contract import InputError, NeedsModels
from pipelines.models import BUNDLED, CARD, WEIGHTS, Model, default_models, models_in

DEMO_MARKER_FILE = "generated-patients"


def joins(kind: str) -> bool:
    """Whether a model of that kind joins the active ones, or else replaces the one."""
    return any(isinstance(need, NeedsModels) for need in needs_of_kind(kind))


class ModelStore:
    """With no data folder it holds the bundled models alone.

    The file `KIND.active` lists the site's choices, a name a line. The last one holds, or
    all of them, where a pipeline takes several models of that kind.
    """

    def __init__(self, data_dir: Path | None) -> None:
        self.folder = data_dir and data_dir / "models"
        self.is_demo = bool(data_dir and (data_dir / DEMO_MARKER_FILE).exists())

    def all(self) -> list[Model]:
        return [*models_in(BUNDLED), *(models_in(self.folder) if self.folder else [])]

    def named(self, name: str) -> Model:
        models = {model.card.name: model for model in self.all()}
        if name not in models:
            raise InputError(f"There is no model '{name}'. The models are {', '.join(models)}.")
        return models[name]

    def find(self, name_or_folder: str) -> Model:
        folder = Path(name_or_folder)
        return Model.open(folder) if folder.is_dir() else self.named(name_or_folder)

    def choices(self, kind: str) -> list[str]:
        if not self.folder:
            return []
        path = self.folder / f"{kind}.active"
        return path.read_text("utf-8").split() if path.exists() else []

    def active(self, kind: str) -> Model | None:
        """The site's choice, or else the default model of that kind."""
        if choices := self.choices(kind):
            return self.named(choices[-1])
        return next((model for model in default_models() if model.card.kind == kind), None)

    def is_active(self, model: Model) -> bool:
        kind = model.card.kind
        return model.card.name in self.choices(kind) if joins(kind) else self.active(kind) == model

    def in_use(self, kind: str) -> list[Model]:
        return [each for each in self.all() if each.card.kind == kind and self.is_active(each)]

    def add(self, model: Model) -> Model:
        """Copy a model in, so that its folder can go."""
        assert self.folder is not None
        self.vet(model)
        name = model.card.name
        existing = next((known for known in self.all() if known.card.name == name), None)
        if existing is None:
            with (model.folder / WEIGHTS).open("rb") as weights:
                card = (model.folder / CARD).read_bytes()
                write_folder(self.folder / name, {WEIGHTS: weights, CARD: card})
        elif existing.card != model.card:
            raise InputError(
                f"Another model is called '{name}'. Give another --name, or change its {CARD}."
            )
        stored = self.named(name)
        stored.verified_weights()
        return stored

    def activate(self, model: Model) -> None:
        card = self.add(model).card
        choices = self.choices(card.kind)
        active = choices if joins(card.kind) else choices[-1:]
        if card.name not in active:
            self.choose(card.kind, [*choices, card.name])

    def deactivate(self, model: Model) -> None:
        """Where one model of a kind is active, the default one takes over, if there is any."""
        name, kind = model.card.name, model.card.kind
        if not self.is_active(model):
            raise InputError(f"{name} is not active.")
        if model in default_models() and not joins(kind):
            raise InputError(
                f"{name} is the bundled {kind} model. Activate another, or name the structures "
                "that you do not want in `omit`, under [structures]."
            )
        others = [each for each in self.choices(kind) if each != name]
        self.choose(kind, others if joins(kind) else [])

    def roll_back(self, kind: str) -> None:
        """Undo the last activation."""
        if not (choices := self.choices(kind)):
            raise InputError(f"No {kind} model has been activated, so there is nothing to undo.")
        if choices[:-1] and not joins(kind):
            self.vet(self.named(choices[-2]))
        self.choose(kind, choices[:-1])

    def choose(self, kind: str, names: list[str]) -> None:
        assert self.folder is not None
        write_file(self.folder / f"{kind}.active", "".join(f"{n}\n" for n in names).encode())

    def refuse_demo(self, model: Model) -> None:
        if model.is_demo and not self.is_demo:
            raise InputError(
                f"{model.card.name} learnt from the demo's generated patients. It cannot be used "
                "on a real node."
            )

    def vet(self, model: Model) -> None:
        """Load it as a job would, so that a damaged or mismatched one fails here."""
        name, kind = model.card.name, model.card.kind
        model.verified_weights()
        if not model.card.structures:
            raise InputError(f"{name} did not pass its validation, so it cannot be used.")
        if not (needs := needs_of_kind(kind)):
            raise InputError(f"No installed pipeline takes a model of {name}'s kind, '{kind}'.")
        try:
            self.refuse_demo(model)
            for load in {need.load for need in needs if need.load}:
                load(model)
        except InputError:
            raise
        except Exception as error:  # each library has its own error for tensors that do not fit
            raise InputError(
                f"The weights of {name} do not fit its card, or a {kind} model "
                f"({type(error).__name__})."
            ) from error
