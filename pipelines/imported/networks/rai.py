"""raicontours' network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipelines.imaging.geometry import Box
from pipelines.imported.boxes import common, shifted, whole, widened
from pipelines.imported.networks.layers import convolve, features_of, scores

PAIRS = ("Cochlea", "Eye", "Glnd_Lacrimal", "Glnd_Submand", "Lens", "Lung", "OpticNrv", "Parotid")
LABELS = (
    *("Bone_Mandible", "Brain", "Brainstem"),
    *(f"{stem}_{side}" for stem in PAIRS for side in "LR"),
    "SpinalCord",
)
WIDTHS = (32, 64, 128, 256)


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
        self.structures_convolution = nn.Conv3d(WIDTHS[0], len(LABELS), 1)

    def conv(self, name: str, *parts: Tensor, box: Box | None = None) -> Tensor:
        layer = cast("nn.Conv3d", self.get_submodule(f"{name}_convolution"))
        return convolve(parts, layer.weight, layer.bias, box).relu_()

    def forward(
        self, image: Tensor, prior: Mapping[int, Tensor] | None = None, box: Box | None = None
    ) -> Tensor:
        """The probabilities in a `box`. Channels that the `prior` lacks count as 0."""
        levels = [self.conv("encode_0_1", self.stem(image, prior))]
        for level in range(1, len(WIDTHS)):
            features = self.conv(f"encode_{level}_0", functional.max_pool3d(levels[-1], 2))
            levels.append(self.conv(f"encode_{level}_1", features))
        features = self.decoded(levels, box or whole(image.shape[2:]))
        return scores(features, self.structures_convolution).float().sigmoid_()

    def stem(self, image: Tensor, prior: Mapping[int, Tensor] | None) -> Tensor:
        """The sum of its two convolutions is one convolution of their joined inputs."""
        if prior is None:
            return self.conv("image_initial", image)
        first, second = (
            cast("nn.Conv3d", self.get_submodule(f"{name}_initial_convolution"))
            for name in ("image", "masks")
        )
        assert first.bias is not None
        assert second.bias is not None
        given = torch.stack([image[0, 0], *prior.values()], -1)
        weight = torch.cat([first.weight, second.weight[:, list(prior)]], 1)
        return convolve([features_of(given)], weight, first.bias + second.bias).relu_()

    def decoded(self, levels: Sequence[Tensor], box: Box) -> Tensor:
        """A box of the first level. Of each coarser one, only what bears on it is computed."""
        skip, *coarser = levels
        if not coarser:
            return skip[:, :, *box]
        name, grid = f"decode_{len(coarser) - 1}", whole(skip.shape[2:])
        middle, read = (common(widened(box, [rim] * 3), grid) for rim in (1, 2))
        # Voxel n of the coarser level bears on voxels 2 n to 2 n + 2 of this one.
        below = tuple(slice(max(part.start - 1, 0) // 2, (part.stop + 1) // 2) for part in read)
        enlarged = self.get_submodule(f"{name}_conv_transpose")(self.decoded(coarser, below))
        doubled = tuple(slice(2 * part.start, 2 * part.stop) for part in below)
        parts = skip[:, :, *read], enlarged.relu_()[:, :, *shifted(read, doubled)]
        features = self.conv(f"{name}_0", *parts, box=shifted(middle, read))
        return self.conv(f"{name}_1", features, box=shifted(box, middle))
