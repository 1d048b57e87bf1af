"""An ONNX file, and the short card that says how to feed it and what it gives."""

from __future__ import annotations

import tomllib
from pathlib import Path

import numpy as np
import torch

from pipelines.contract import InputError
from pipelines.imported.networks.onnx_network import OnnxNetwork
from pipelines.imported.recipe import Found, OtherNetwork, Part, Recipe, Scale, Span

MOST_BYTES = 2**31


class ShortCard(Part):
    axes: str
    spacing_mm: tuple[float, ...]
    patch: tuple[int, ...]
    window_hu: Span | None = None
    offset: float
    divisor: float
    labels: tuple[str, ...]
    threshold: float | None = None
    data: str = "Not stated"
    credit: str = "Not stated"


def read(path: Path, card_path: Path) -> Found:
    try:
        card = ShortCard.model_validate(tomllib.loads(card_path.read_text("utf-8")))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"It needs a card, as {card_path.name} or by --card: {error}.") from error
    recipe = Recipe(
        network=OtherNetwork(type="onnx"),
        scale=Scale(window_hu=card.window_hu, offset=card.offset, divisor=card.divisor),
        channels=len(card.labels),
        **card.model_dump(include={"axes", "spacing_mm", "patch", "threshold"}),
    )
    if card.threshold is None and card.labels[0].casefold() != "background":
        raise InputError("Its card must have 'background' as its first label, or a threshold.")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"It is larger than {MOST_BYTES:,} bytes.")
    content = np.fromfile(path, np.uint8)
    OnnxNetwork(content.tobytes(), recipe)(torch.zeros(1, 1, *recipe.patch))
    labels = {
        name: tuple(n for n, each in enumerate(card.labels) if each == name)
        for name in card.labels
        if name.casefold() != "background"
    }
    weights = {"onnx": torch.from_numpy(content)}
    return Found(
        path.stem, recipe, labels, weights, data=card.data, credit=card.credit, training={}
    )
