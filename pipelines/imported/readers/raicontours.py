"""The raicontours wheel. Only its Keras weights are read; its Python files are not."""

from __future__ import annotations

from typing import Any

import h5py
import torch
from torch import Tensor

from pipelines.contract import InputError
from pipelines.imported.networks import rai
from pipelines.imported.published import MODELS
from pipelines.imported.readers.source import Source
from pipelines.imported.recipe import Found, OtherNetwork, Recipe, Scale

PUBLISHED = MODELS["raicontours"]
WEIGHTS = "raicontours/model.h5"
VERSION = "0.3.0.dev1"
MOST_BYTES = 100_000_000
RECIPE = Recipe(
    network=OtherNetwork(type="raicontours"),
    axes="IPL",
    spacing_mm=(2.5, 1, 1),
    patch=(64, 64, 64),
    step=0.75,
    scale=Scale(offset=-1024, divisor=4000),
    channels=len(rai.LABELS),
    threshold=0.5,
)


def is_in(source: Source) -> bool:
    return any(name.startswith("raicontours/") for name in source.sizes)


def read(source: Source) -> Found:
    if f"raicontours-{VERSION}.dist-info/METADATA" not in source.sizes:
        raise InputError(f"Of raicontours, only the wheel of version {VERSION} can be read.")
    with torch.device("meta"):
        wanted = rai.Network().state_dict()
    try:
        with h5py.File(source.on_disk(WEIGHTS, MOST_BYTES), "r") as file:
            weights = {f"0.{key}": tensor_in(file, key, like) for key, like in wanted.items()}
    except (OSError, KeyError) as error:
        raise InputError(f"Its {WEIGHTS} is damaged: {error}.") from error
    return Found(
        "raicontours",
        RECIPE,
        {name: (channel,) for channel, name in enumerate(rai.LABELS)},
        weights,
        data="Not stated",
        credit=PUBLISHED.publisher.credit,
        training={"licence": PUBLISHED.licence},
        limits=("Its layout was read from its maker's source, but not compared with TensorFlow.",),
    )


def tensor_in(file: h5py.File, key: str, like: Tensor) -> Tensor:
    """HDF5 can point into other files, and ask for plug-ins. Neither is followed."""
    layer, _, part = key.partition(".")
    node: Any = file
    for name in (layer, layer, "kernel:0" if part == "weight" else "bias:0"):
        if not isinstance(node, h5py.Group) or not isinstance(
            node.get(name, getlink=True), h5py.HardLink
        ):
            raise InputError(f"Its {WEIGHTS} lacks {key}, or has a link in its place.")
        node = node[name]
    order = (4, 3, 0, 1, 2) if part == "weight" else (0,)
    if not isinstance(node, h5py.Dataset) or node.external or node.is_virtual or node.chunks:
        raise InputError(f"In its {WEIGHTS}, {key} is not stored plainly.")
    if (
        node.dtype != "float32"
        or node.ndim != like.ndim
        or tuple(node.shape[n] for n in order) != like.shape
    ):
        raise InputError(f"In its {WEIGHTS}, {key} has the shape {node.shape}, or is no float32.")
    return torch.from_numpy(node[()]).permute(order)
