"""Turn another maker's model into the node's format: tensors, and a card with its recipe."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError
from safetensors.torch import save_file
from torch import Tensor

from pipelines.contract import InputError
from pipelines.imported import KIND
from pipelines.imported.organs import Namer, organs_of
from pipelines.imported.predict import empty_networks
from pipelines.imported.readers import nnunet, onnx_file, raicontours
from pipelines.imported.readers.source import Source
from pipelines.imported.recipe import Found, Recipe, first_fault
from pipelines.models import WEIGHTS, Model, ModelDestination, write_card

SUFFIXES = (".zip", ".whl", ".onnx")
MOST_WEIGHTS = 2_000_000_000
LIMITS = ("It was imported, and has not been scored on this site's patients.",)


@dataclass(frozen=True)
class Choices:
    """What the site says on import. `pick`, `folds` and `orientation` are for nnU-Net."""

    name: str | None = None
    renamed: Mapping[str, str] = field(default_factory=dict)
    thorough: bool = False
    card: Path | None = None
    pick: str = ""
    folds: Sequence[str] = ()
    orientation: str | None = None


def convert(path: Path, folder: Path, standard: Namer, choices: Choices) -> Model:
    """`standard` gives a label's TG-263 name, if it has one."""
    try:
        with TemporaryDirectory(dir=folder) as scratch:
            return write(read(path, Path(scratch), choices), folder, standard, choices)
    except ValidationError as error:
        raise InputError(f"{path.name} cannot be imported. See {first_fault(error)}.") from error
    except InputError as error:
        raise InputError(f"{path.name} cannot be imported. {error}") from error


def read(path: Path, scratch: Path, choices: Choices) -> Found:
    source = None if path.suffix.lower() == ".onnx" else Source(path, scratch)
    if source and choices.card:
        raise InputError("--card is for an ONNX file.")
    if source and not raicontours.is_in(source):
        return nnunet.read(source, choices.pick, choices.folds, choices.orientation)
    if choices.pick or choices.folds or choices.orientation:
        raise InputError("--pick, --fold and --orientation are for nnU-Net's models.")
    if source:
        return raicontours.read(source)
    return onnx_file.read(path, choices.card or path.with_suffix(".toml"))


def write(found: Found, folder: Path, standard: Namer, choices: Choices) -> Model:
    names = {label: name for label, name in found.label_names.items() if label in found.labels}
    organs = organs_of(found.labels, standard, {**names, **choices.renamed})
    recipe = Recipe.model_validate(dict(found.recipe, organs=organs, thorough=choices.thorough))
    # With other labels or sides it is another model, so its checksum is to differ too.
    digest = hashlib.sha256(recipe.model_dump_json().encode()).hexdigest()
    save_file(fitted(found), folder / WEIGHTS, {"recipe": digest})
    name = choices.name or re.sub(r"[^A-Za-z0-9._-]+", "-", found.name).strip("._-")[:40]
    return write_card(
        ModelDestination(folder, name, found.data, found.credit),
        kind=KIND,
        structures=[organ.name for organ in organs],
        preprocessing=recipe.model_dump(mode="json"),
        training=found.training,
        scores={},
        limits=(*LIMITS, *found.limits),
    )


def fitted(found: Found) -> dict[str, Tensor]:
    """A trainer can build another network than its plans describe. Its tensors then do not fit."""
    if found.recipe.network.type == "onnx":
        return dict(found.weights)
    wanted = empty_networks(found.recipe).state_dict()
    if sum(each.numel() for each in wanted.values()) > MOST_WEIGHTS:
        raise InputError(f"It has over {MOST_WEIGHTS:,} weights. Choose fewer folds with --fold.")
    differs = (
        f"{found.training.get('trainer', 'Its maker')} built a network that differs from its plans"
    )
    for key, tensor in found.weights.items():
        if key not in wanted or tensor.shape != wanted[key].shape:
            raise InputError(
                f"{differs}: {key[2:]} of shape {list(tensor.shape)} does not fit the network."
            )
        if not tensor.isfinite().all():
            raise InputError(f"Some values of its {key[2:]} are not finite numbers.")
    if lacking := sorted(wanted.keys() - found.weights.keys()):
        raise InputError(f"{differs}: {lacking[0][2:]} is missing.")
    return {key: tensor.detach().float().contiguous() for key, tensor in found.weights.items()}
