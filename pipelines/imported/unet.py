"""nnU-Net's plain and residual-encoder networks.

Its own package would bring timm, torchvision and a client of a model hub with it.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from pipelines.imported.recipe import UNetPlan

LAYERS: dict[int, tuple[Callable[..., nn.Module], ...]] = {
    2: (nn.Conv2d, nn.ConvTranspose2d, nn.AvgPool2d),
    3: (nn.Conv3d, nn.ConvTranspose3d, nn.AvgPool3d),
}


class Residual(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module, skip: nn.Module, slope: float) -> None:
        super().__init__()
        self.conv1, self.conv2, self.skip, self.slope = first, second, skip, slope

    def forward(self, features: Tensor) -> Tensor:
        summed = self.conv2(self.conv1(features)).add_(self.skip(features))
        return nn.functional.leaky_relu_(summed, self.slope)


class UNet(nn.Module):
    def __init__(self, plan: UNetPlan, channels: int) -> None:
        super().__init__()
        self.plan = plan
        widths = plan.widths
        self.conv, enlarge, self.pool = LAYERS[len(plan.kernels[0])]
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

    def normed(
        self, given: int, width: int, kernel: Sequence[int], stride: Sequence[int], bias: bool
    ) -> nn.Sequential:
        padding = [(side - 1) // 2 for side in kernel]
        conv = self.conv(given, width, kernel, stride, padding, bias=bias)
        norm = nn.GroupNorm(width, width, self.plan.eps)  # as an instance norm, but quicker
        return nn.Sequential(OrderedDict(conv=conv, norm=norm))

    def unit(
        self, given: int, width: int, kernel: Sequence[int], stride: Sequence[int]
    ) -> nn.Module:
        normed = self.normed(given, width, kernel, stride, self.plan.bias)
        return normed.append(nn.LeakyReLU(self.plan.slope, inplace=True))

    def plain(
        self, given: int, width: int, kernel: Sequence[int], stride: Sequence[int], depth: int
    ) -> nn.Module:
        later = (self.unit(width, width, kernel, self.one) for _ in range(depth - 1))
        return nn.Sequential(self.unit(given, width, kernel, stride), *later)

    def residual(
        self, given: int, width: int, kernel: Sequence[int], stride: Sequence[int], depth: int
    ) -> nn.Module:
        blocks = nn.Sequential()
        for _ in range(depth):
            skip = nn.Sequential()
            if max(stride) > 1:
                skip.append(self.pool(stride, stride))
            if given != width:
                skip.append(self.normed(given, width, self.one, self.one, bias=False))
            second = self.normed(width, width, kernel, self.one, self.plan.bias)
            first = self.unit(given, width, kernel, stride)
            blocks.append(Residual(first, second, skip, self.plan.slope))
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
            features = torch.cat([enlarge(features), skips.pop()], 1)
            features = stage(features)
        logits: Tensor = self.head(features)
        return logits
