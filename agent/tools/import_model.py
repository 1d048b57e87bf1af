"""Turn what `models import` is given into one of contourd's models."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from pipelines.contract import InputError
from pipelines.imported.convert import SUFFIXES, Choices, convert
from pipelines.imported.organs import Namer
from pipelines.models import CARD, NAME_PATTERN, WEIGHTS, Model, ModelDestination
from pipelines.tubarial import published


def renamings(given: Iterable[str]) -> dict[str, str]:
    pairs = [each.rpartition("=") for each in given]
    if not all(label for label, _, _ in pairs):
        raise InputError("Give --rename as LABEL=NAME, or as LABEL= to leave the label out.")
    return {label: name.strip() for label, _, name in pairs}


def check_name(name: str | None) -> None:
    if name and not re.fullmatch(NAME_PATTERN, name):
        raise InputError("For --name, use up to 40 letters, digits, dots and dashes.")


def as_model(source: Path, scratch: Path, standard: Namer, choices: Choices) -> Model:
    """Open or convert a model. One that had to be converted lies in `scratch`."""
    check_name(choices.name)
    if source.name in (CARD, WEIGHTS, "plans.json", "dataset.json"):
        source = source.parent
    if source.suffix == ".pth" and source.parent.name.startswith("fold_"):
        raise InputError(f"nnU-Net's checkpoint needs its plans. Give {source.parents[1]}.")
    is_contourd_model = any((source / name).exists() for name in (CARD, WEIGHTS))
    if not is_contourd_model and (source.is_dir() or source.suffix.lower() in SUFFIXES):
        return convert(source, scratch, standard, choices)
    if choices != Choices(choices.name):
        raise InputError(f"Those options are for another maker's organs, not for {source.name}.")
    if is_contourd_model:
        return Model.open(source)
    destination = ModelDestination(
        scratch, choices.name or "tubarial-published", published.DATA, published.CREDIT
    )
    try:
        return published.import_published(source, destination)
    except InputError as error:
        others = f"a folder, or a file that ends in {', '.join(SUFFIXES)}"
        raise InputError(f"{error} Any other model is {others}.") from None
