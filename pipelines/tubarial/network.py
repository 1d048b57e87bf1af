"""The 2D MultiResUNet of Ibtehaz and Rahman (2020), as the tubarial paper lays it out."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipelines.tubarial.settings import Settings

Norm = Callable[[int], nn.Module]
HEIGHT_UNIT_MM = 30


def convolution(inputs: int, outputs: int, size: int, norm: Norm) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2)
    return nn.Sequential(layer, norm(outputs), nn.ReLU(inplace=True))


class Block(nn.Module):
    """Three chained convolutions reach as far as one of 3, one of 5 and one of 7 pixels."""

    def __init__(self, inputs: int, width: int, norm: Norm) -> None:
        super().__init__()
        near, far = width // 6, math.ceil(width / 2)
        parts = [inputs, near, width - near - far, far]
        self.chain = nn.ModuleList(convolution(a, b, 3, norm) for a, b in pairwise(parts))
        self.shortcut = convolution(inputs, width, 1, norm)
        self.joined, self.last = norm(width), norm(width)

    def forward(self, features: Tensor) -> Tensor:
        steps = [features]
        for layer in self.chain:
            steps.append(layer(steps[-1]))
        joined = self.joined(torch.cat(steps[1:], 1)) + self.shortcut(features)
        out: Tensor = self.last(joined.relu_())
        return out


class ResPath(nn.Module):
    """Stands in for a skip connection. Every repeat uses the same two convolutions.

    In the published network, from the second repeat on, the narrow one takes the wide one's
    output, and not its input. Its weights were learnt so.
    """

    def __init__(self, width: int, repeats: int, norm: Norm, as_published: bool) -> None:
        super().__init__()
        self.wide, self.narrow = nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, width, 1)
        self.repeats, self.as_published = repeats, as_published
        # Running statistics differ from one repeat to the next, so they cannot be shared.
        self.norms = nn.ModuleList(norm(width) for _ in range(1 if as_published else repeats))

    def forward(self, features: Tensor) -> Tensor:
        for repeat in range(self.repeats):
            weight, bias = self.fused(in_turn=self.as_published and repeat > 0)
            summed = functional.conv2d(features, weight, bias, padding=1)
            features = self.norms[repeat % len(self.norms)](summed.relu_())
        return features

    def fused(self, in_turn: bool) -> tuple[Tensor, Tensor]:
        """Either way the two make one convolution, which halves the memory traffic."""
        wide, narrow = self.wide, self.narrow
        assert wide.bias is not None
        assert narrow.bias is not None
        if not in_turn:
            return wide.weight + functional.pad(narrow.weight, (1,) * 4), wide.bias + narrow.bias
        mix = narrow.weight[:, :, 0, 0]
        weight = wide.weight + torch.tensordot(mix, wide.weight, 1)
        return weight, wide.bias + mix @ wide.bias + narrow.bias


class MultiResUNet(nn.Module):
    """Takes `channels_of` some slices, and returns the right gland's logits."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        widths, alone = settings.widths, settings.whole_slices
        norm = partial(nn.BatchNorm2d, track_running_stats=not alone)
        inputs = len(settings.context_mm) * len(settings.windows_hu) + (not alone)
        self.down = nn.ModuleList(
            Block(a, b, norm) for a, b in zip([inputs, *widths], widths, strict=False)
        )
        self.paths = nn.ModuleList(
            ResPath(width, len(widths) - level, norm, alone)
            for level, width in enumerate(widths[:-1], 1)
        )
        rising = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in rising)
        self.up = nn.ModuleList(Block(2 * width, width, norm) for _, width in rising)
        self.head = nn.Conv2d(widths[0], 1, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, channels: Tensor) -> Tensor:
        features, skips = channels.contiguous(memory_format=torch.channels_last), []
        for block, path in zip(self.down, self.paths, strict=False):
            features = block(features)
            skips.append(path(features))
            features = functional.max_pool2d(features, 2)
        features = self.down[-1](features)
        for enlarge, block in zip(self.enlarge, self.up, strict=True):
            features = block(torch.cat([enlarge(features), skips.pop()], 1))
        logits: Tensor = self.head(features)
        return logits


def channels_of(hu: Tensor, heights_mm: Tensor, settings: Settings) -> Tensor:
    """`hu` is (slice, context, row, column); the heights count from the parotids' middle."""
    scaled = torch.cat([(hu.clamp(a, b) - a) / (b - a) for a, b in settings.windows_hu], 1)
    if settings.whole_slices:
        low, high = scaled.amin((2, 3), keepdim=True), scaled.amax((2, 3), keepdim=True)
        return (scaled - low) / (high - low).clamp(min=1e-6)
    heights = (heights_mm / HEIGHT_UNIT_MM)[:, None, None, None].expand_as(scaled[:, :1])
    return torch.cat([scaled, heights], 1)
