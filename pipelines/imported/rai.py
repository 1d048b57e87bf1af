"""raicontours' network, and its three stages from coarse to fine."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pipelines.imaging.geometry import Bools, Box
from pipelines.imported.grids import View, resample
from pipelines.imported.recipe import Recipe
from pipelines.imported.tiles import Blend, blend, lay

PAIRS = ("Cochlea", "Eye", "Glnd_Lacrimal", "Glnd_Submand", "Lens", "Lung", "OpticNrv", "Parotid")
LABELS = (
    *("Bone_Mandible", "Brain", "Brainstem"),
    *(f"{stem}_{side}" for stem in PAIRS for side in "LR"),
    "SpinalCord",
)
WIDTHS = (32, 64, 128, 256)
BLOCKS = ((2, 4, 4), (1, 2, 2), (1, 1, 1))
LEAST_PRIOR = 0.05


class Network(nn.Module):
    """Its layers have the names that they have in the wheel."""

    def __init__(self) -> None:
        super().__init__()
        sizes = {"image_initial": (1, WIDTHS[0]), "masks_initial": (len(LABELS), WIDTHS[0])}
        for level, width in enumerate(WIDTHS):
            if level:
                sizes[f"encode_{level}_0"] = (width // 2, width)
            sizes[f"encode_{level}_1"] = (width, width)
        for level, width in enumerate(WIDTHS[-2::-1]):
            sizes |= {f"decode_{level}_0": (2 * width, width), f"decode_{level}_1": (width, width)}
            self.add_module(
                f"decode_{level}_conv_transpose", nn.ConvTranspose3d(2 * width, width, 3, 2)
            )
        for name, (given, width) in sizes.items():
            self.add_module(f"{name}_convolution", nn.Conv3d(given, width, 3, padding=1))
        self.add_module("structures_convolution", nn.Conv3d(WIDTHS[0], len(LABELS), 1))

    def conv(self, name: str, features: Tensor) -> Tensor:
        answer: Tensor = self.get_submodule(f"{name}_convolution")(features)
        return answer

    def forward(self, image: Tensor, prior: Tensor | None = None) -> Tensor:
        features = self.conv("image_initial", image)
        skips = []
        if prior is not None:
            features += self.conv("masks_initial", prior)
        for level in range(len(WIDTHS)):
            if level:
                skips.append(features)
                features = self.conv(f"encode_{level}_0", functional.max_pool3d(features, 2))
            features = self.conv(f"encode_{level}_1", features.relu_()).relu_()
        for level, skip in enumerate(reversed(skips)):
            enlarged = self.get_submodule(f"decode_{level}_conv_transpose")(features)
            features = torch.cat([skip, enlarged[..., :-1, :-1, :-1].relu()], 1)
            for step in range(2):
                features = self.conv(f"decode_{level}_{step}", features).relu_()
        return self.conv("structures", features).float().sigmoid_()


def in_stages(
    view: View, wanted: Bools, recipe: Recipe, ask: Callable[..., Tensor]
) -> Blend | None:
    """Each stage looks only where the one before has seen something of an organ."""
    channels = sorted({label for organ in recipe.organs for label in organ.labels})
    prior = None
    ratios = [1, 1, 1]
    seen = wanted

    def answer(stage: View, prior: Blend | None, ratios: list[int], tile: Box) -> Tensor:
        earlier = [repeated(prior, ratios, tile, stage.shape)] if prior else []
        return ask(stage.tile(tile, "replicate"), *earlier)

    for sides, finer in zip(BLOCKS, (*BLOCKS[1:], BLOCKS[-1]), strict=True):
        stage = view.in_blocks(sides)
        laid = partial(lay, stage.shape, recipe.patch, recipe.step)
        hopeful = laid(seen)
        tiles = [tile for tile in laid(wanted) if tile in hopeful]
        if not tiles:
            return None
        prior = blend(
            partial(answer, stage, prior, ratios), tiles, [torch.eye(size) for size in stage.shape]
        )
        ratios = [side // next_side for side, next_side in zip(sides, finer, strict=True)]
        if not recipe.thorough and sides != finer:
            seen = np.zeros(stage.shape, bool)
            seen[prior.box] = (prior.values[channels].amax(0) > LEAST_PRIOR).cpu().numpy()
    return prior


def repeated(prior: Blend, ratios: list[int], tile: Box, shape: list[int]) -> Tensor:
    """A coarser stage's probabilities, in a tile of the next."""
    picks = []
    for part, held, ratio, size in zip(tile, prior.box, ratios, shape, strict=True):
        sources = torch.arange(part.start, part.stop).clamp(0, size - 1) // ratio
        picks.append((sources[:, None] == torch.arange(held.start, held.stop)).float())
    return resample(prior.values, picks)
