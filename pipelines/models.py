"""A model is a folder: weights as safetensors, beside a JSON card. Nothing is unpickled."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from safetensors import safe_open

from pipelines.codes import InputError

CARD = "card.json"
WEIGHTS = "weights.safetensors"
BUNDLED = Path(__file__).parent / "bundled"
DEMO_KEY = "demo"
FROM_ANATOMY = "anatomy"
LEARNT_FROM, SALT = "learnt_from", "salt"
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
        """A digest for each case that it, or a model that it went on from, was trained on.

        A card without a salt has the cases' names instead.
        """
        return set(self.training.get(LEARNT_FROM, ()))

    @property
    def is_estimate(self) -> bool:
        """Its labels were made by a rule from anatomy, so nothing is known of its accuracy."""
        return self.training.get("source") == FROM_ANATOMY

    def seen_among(self, names: Iterable[str]) -> set[str]:
        digests = self.learnt_from
        salt = self.training.get(SALT)
        return {name for name in names if (digest_of(name, salt) if salt else name) in digests}

    def shown(self) -> dict[str, Any]:
        """All of it that may be printed."""
        hidden = {LEARNT_FROM: ["hidden"] * len(self.learnt_from)} if self.learnt_from else {}
        return self.model_dump() | {"training": self.training | hidden}

    @property
    def training_summary(self) -> str:
        shown = (key for key in self.training if key not in (LEARNT_FROM, SALT))
        return ", ".join(f"{key} {self.training[key]}" for key in shown)


def training_record_of(names: Iterable[str], earlier: Card | None = None) -> dict[str, Any]:
    """For a card's `training`: its cases, and those of the model that it went on from."""
    unhashed = set(names)
    digests = set()
    if earlier and earlier.training.get(SALT):
        salt = earlier.training[SALT]
        digests |= earlier.learnt_from
    else:
        salt = secrets.token_hex(16)
        if earlier:  # a card without a salt has the names themselves
            unhashed |= earlier.learnt_from
    digests |= {digest_of(name, salt) for name in unhashed}
    return {SALT: salt, LEARNT_FROM: sorted(digests)}


def digest_of(name: str, salt: str) -> str:
    """Cases are often named after patients, and cards travel. So each guess is made costly."""
    secret = name.encode(errors="surrogatepass")
    return hashlib.scrypt(secret, salt=salt.encode(), n=2**14, r=8, p=2, dklen=8).hex()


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
        """The key lies within the weights' file, so that editing the card does not remove it."""
        with safe_open(self.verified_weights(), "numpy") as stored:
            return DEMO_KEY in (stored.metadata() or {})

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


def default_models() -> list[Model]:
    """The bundled models that are active at first. An estimate is left for a site to choose."""
    return [model for model in models_in(BUNDLED) if not model.card.is_estimate]


@dataclass(frozen=True)
class ModelDestination:
    """Where a training run writes its model, and what its card is to say of the data."""

    folder: Path
    name: str
    data: str
    credit: str
    is_demo: bool = False


def write_card(destination: ModelDestination, **facts: Any) -> Model:
    """For the weights that lie in the destination's folder."""
    sha256 = checksum(destination.folder / WEIGHTS)
    card = Card(
        name=destination.name,
        data=destination.data,
        credit=destination.credit,
        sha256=sha256,
        **facts,
    )
    (destination.folder / CARD).write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return Model(destination.folder, card)
