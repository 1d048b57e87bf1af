"""nnU-Net's plain and residual-encoder networks.

Its own package would bring timm, torchvision and a client of a model hub with it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from torch import Tensor, nn

from pipelines.imported.networks.layers import (
    Convolution,
    Enlargement,
    block_means,
    convolve,
    enlarged,
    normalised,
    scores,
)
from pipelines.imported.recipe import UNetPlan

LAYERS: dict[int, tuple[Callable[..., Convolution], Callable[..., nn.Module]]] = {
    2: (nn.Conv2d, nn.ConvTranspose2d),
    3: (nn.Conv3d, nn.ConvTranspose3d),
}


class Unit(nn.Module):
    """A convolution, an instance norm and a leaky ReLU, which does nothing at a `slope` of 1."""

    def __init__(self, conv: Convolution, eps: float, slope: float) -> None:
        super().__init__()
        self.conv, self.slope = conv, slope
        self.norm = nn.GroupNorm(conv.out_channels, conv.out_channels, eps)

    def forward(self, *parts: Tensor, overwrite: bool = False) -> Tensor:
        if max(self.conv.stride) > 1:
            features = self.conv(*parts)
        else:  # the norm would only take the bias off again
            features = convolve(parts, self.conv.weight, None, overwrite=overwrite)
        return normalised(features, self.norm, self.slope)


class Plain(nn.Sequential):
    def forward(self, *parts: Tensor, overwrite: bool = False) -> Tensor:
        first, *later = self
        features: Tensor = first(*parts, overwrite=overwrite)
        for unit in later:
            features = unit(features, overwrite=True)
        return features


class MeanPool(nn.Module):
    def __init__(self, sides: Sequence[int]) -> None:
        super().__init__()
        self.sides = sides

    def forward(self, features: Tensor) -> Tensor:
        return block_means(features, self.sides)


class Residual(nn.Module):
    def __init__(self, first: Unit, second: Unit, skip: nn.Module) -> None:
        super().__init__()
        self.conv1, self.conv2, self.skip = first, second, skip

    def forward(self, features: Tensor) -> Tensor:
        skipped = self.skip(features)
        summed = self.conv2(self.conv1(features), overwrite=True).add_(skipped)
        return nn.functional.leaky_relu_(summed, self.conv1.slope)


class UNet(nn.Module):
    def __init__(self, plan: UNetPlan, channels: int) -> None:
        super().__init__()
        self.plan = plan
        widths = plan.widths
        self.conv, enlarge = LAYERS[len(plan.kernels[0])]
        self.one = (1,) * len(plan.kernels[0])
        self.stem = (
            self.plain(1, widths[0], plan.kernels[0], self.one, 1) if plan.residual else None
        )
        stage = self.residual if plan.residual else self.plain
        inputs = (widths[0] if plan.residual else 1, *widths[:-1])
        levels = zip(inputs, widths, plan.kernels, plan.strides, plan.depths, strict=True)
        self.down = nn.ModuleList(stage(*level) for level in levels)
        self.enlarge, self.up = nn.ModuleList(), nn.ModuleList()
        for level, depth in zip(range(len(widths) - 2, -1, -1), plan.decoder_depths, strict=True):
            width, stride = widths[level], plan.strides[level + 1]
            self.enlarge.append(enlarge(widths[level + 1], width, stride, stride, bias=plan.bias))
            self.up.append(self.plain(2 * width, width, plan.kernels[level], self.one, depth))
        self.head = self.conv(widths[0], channels, 1)

    def unit(self, given: int, width: int, kernel: Sequence[int], stride: Sequence[int]) -> Unit:
        padding = [(side - 1) // 2 for side in kernel]
        conv = self.conv(given, width, kernel, stride, padding, bias=self.plan.bias)
        return Unit(conv, self.plan.eps, self.plan.slope)

    def plain(
        self, given: int, width: int, kernel: Sequence[int], stride: Sequence[int], depth: int
    ) -> nn.Module:
        later = (self.unit(width, width, kernel, self.one) for _ in range(depth - 1))
        return Plain(self.unit(given, width, kernel, stride), *later)

    def residual(
        self, given: int, width: int, kernel: Sequence[int], stride: Sequence[int], depth: int
    ) -> nn.Module:
        blocks = nn.Sequential()
        linear = partial(Unit, eps=self.plan.eps, slope=1.0)
        for _ in range(depth):
            skip = nn.Sequential()
            if max(stride) > 1:
                skip.append(MeanPool(stride))
            if given != width:
                skip.append(linear(self.conv(given, width, 1, bias=False)))
            second = linear(self.unit(width, width, kernel, self.one).conv)
            blocks.append(Residual(self.unit(given, width, kernel, stride), second, skip))
            given, stride = width, self.one
        return blocks

    def forward(self, features: Tensor) -> Tensor:
        if self.stem:
            features = self.stem(features)
        skips = []
        for stage in self.down:
            features = stage(features)
            skips.append(features)
        skips.pop()
        for enlarge, stage in zip(self.enlarge, self.up, strict=True):
            features = enlarged(features, cast("Enlargement", enlarge))
            features = stage(features, skips.pop(), overwrite=True)
        return scores(features, self.head)
