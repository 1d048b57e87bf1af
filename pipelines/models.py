"""A model is a folder: weights as safetensors, beside a JSON card. Nothing is unpickled."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from safetensors import safe_open

from pipelines.contract import InputError

CARD = "card.json"
WEIGHTS = "weights.safetensors"
BUNDLED = Path(__file__).parent / "bundled"
DEMO_MARK = "demo"
LEARNT_FROM = "learnt_from"
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,39}$"


class Card(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    name: str = Field(pattern=NAME_PATTERN)
    kind: str
    structures: tuple[str, ...]
    data: str
    credit: str
    preprocessing: dict[str, Any]
    training: dict[str, Any]
    scores: dict[str, Any]
    limits: tuple[str, ...]
    sha256: str

    @property
    def learnt_from(self) -> set[str]:
        """The names of the cases that it, or a model that it went on from, was trained on."""
        return set(self.training.get(LEARNT_FROM, ()))

    @property
    def course(self) -> str:
        return ", ".join(f"{k} {value}" for k, value in self.training.items() if k != LEARNT_FROM)


@dataclass(frozen=True)
class Model:
    folder: Path
    card: Card = field(hash=False)

    @classmethod
    def open(cls, folder: Path) -> Model:
        try:
            return cls(folder, Card.model_validate_json((folder / CARD).read_bytes()))
        except (OSError, ValidationError) as error:
            raise InputError(f"{folder} has no usable {CARD}: {error}") from error

    @property
    def version(self) -> str:
        return f"{self.card.name} {self.card.sha256[:8]}"

    @property
    def is_demo(self) -> bool:
        """The mark lies within the weights' file, so that editing the card does not remove it."""
        with safe_open(self.verified_weights(), "numpy") as stored:
            return DEMO_MARK in (stored.metadata() or {})

    def verified_weights(self) -> Path:
        path = self.folder / WEIGHTS
        if not path.is_file() or checksum(path) != self.card.sha256:
            raise InputError(
                f"{path} is missing or does not match its card's checksum. Restore the file, or "
                "activate another model."
            )
        return path


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def models_in(folder: Path) -> list[Model]:
    return [Model.open(card.parent) for card in sorted(folder.glob(f"*/{CARD}"))]


@dataclass(frozen=True)
class Plan:
    """Where a training run writes its model, and what its card is to say of the data."""

    folder: Path
    name: str
    data: str
    credit: str
    is_demo: bool = False


def write_card(plan: Plan, **facts: Any) -> Model:
    """For the weights that lie in the plan's folder."""
    sha256 = checksum(plan.folder / WEIGHTS)
    card = Card(name=plan.name, data=plan.data, credit=plan.credit, sha256=sha256, **facts)
    (plan.folder / CARD).write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return Model(plan.folder, card)
