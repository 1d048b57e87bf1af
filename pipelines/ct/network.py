"""A small 3D U-Net with one sigmoid output for each structure."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipelines.ct.settings import Settings

RARE_LOGIT = -4.0
SPARE_FEATURES = 5


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm3d(outputs),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """Takes HU of shape (sample, 1, z, y, x), with sides divisible by 8. Returns logits.

    Batch norm, unlike instance norm, gives a voxel the same answer in a scan of any length.
    """

    def __init__(
        self, widths: Sequence[int], windows: Sequence[tuple[float, float]], structures: int
    ) -> None:
        super().__init__()
        self.windows = windows
        levels = zip([len(windows), *widths], widths, strict=False)
        self.down = nn.ModuleList(
            nn.Sequential(convolution(wide, wider, 2 if level else 1), convolution(wider, wider))
            for level, (wide, wider) in enumerate(levels)
        )
        rising = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.enlarge = nn.ModuleList(nn.ConvTranspose3d(a, b, 2, 2) for a, b in rising)
        self.up = nn.ModuleList(convolution(width, width) for _, width in rising)
        self.head = nn.Conv3d(widths[0], structures, 1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, RARE_LOGIT)

    def forward(self, hu: Tensor) -> Tensor:
        channels = [(hu.clamp(low, high) - low) / (high - low) for low, high in self.windows]
        features = torch.cat(channels, 1).contiguous(memory_format=torch.channels_last_3d)
        skips = []
        for level in self.down:
            features = level(features)
            skips.append(features)
        skips.pop()
        for enlarge, level in zip(self.enlarge, self.up, strict=True):
            features = enlarge(features).add_(skips.pop())
            features = level(features)
        logits: Tensor = self.head(features)
        return logits


class Refiner(nn.Module):
    """Draws structures in a box, and judges each of the scan's own voxels.

    The U-Net sees a blurred scan. A small network then adds the voxel's own HU, which tells on
    which side of an edge it lies.
    """

    def __init__(
        self, widths: Sequence[int], windows: Sequence[tuple[float, float]], structures: int
    ) -> None:
        super().__init__()
        features = structures + SPARE_FEATURES
        hidden = 32 if structures == 1 else 48
        self.unet = UNet(widths, windows, features)
        assert self.unet.head.bias is not None
        nn.init.zeros_(self.unet.head.bias)
        self.judge = nn.Sequential(
            nn.Linear(features + 4, hidden), nn.ReLU(), nn.Linear(hidden, structures)
        )

    def forward(self, box: Tensor, places: Tensor, hu: Tensor) -> Tensor:
        return self.logits_at(self.maps_of(box), places, hu)

    def maps_of(self, box: Tensor) -> Tensor:
        """The U-Net's features, and last the blurred scan."""
        features = self.unet(box)
        maps = box.new_empty(len(box), features.shape[1] + 1, *box.shape[2:])
        maps[:, :-1], maps[:, -1:] = features, box
        return maps

    def logits_at(self, maps: Tensor, places: Tensor, hu: Tensor) -> Tensor:
        """`places` is (sample, voxel, 3), from -1 to 1 across the box; `hu` is (sample, voxel)."""
        sampled = functional.grid_sample(maps, places[:, None, None], "bilinear", "border", True)
        return self.logits_of(sampled[:, :, 0, 0], hu)

    def logits_of(self, sampled: Tensor, hu: Tensor) -> Tensor:
        """From the maps' values at some voxels, to (sample, structure, voxel)."""
        features, blurred = sampled[:, :-1].transpose(1, 2), sampled[:, -1]
        own = [
            hu.clamp(-200, 250) / 100,
            hu.clamp(-1000, 1000) / 500,
            (hu - blurred).clamp(-150, 150) / 50,
            blurred.clamp(-200, 250) / 100,
        ]
        with torch.autocast(hu.device.type, enabled=False):
            judged: Tensor = self.judge(torch.cat([features / 3, torch.stack(own, -1)], -1))
        return (features[..., :-SPARE_FEATURES] + judged + RARE_LOGIT / 2).transpose(1, 2)


class Networks(nn.Module):
    """The locator searches a whole scan coarsely; the segmenter draws within the head."""

    def __init__(self, settings: Settings, structures: int) -> None:
        super().__init__()
        self.locator = UNet(settings.locator.widths, settings.windows_hu, structures)
        self.segmenter = UNet(settings.segmenter.widths, settings.windows_hu, structures)
        self.refiner = Refiner(settings.refiner.widths, settings.windows_hu, 1)  # a left parotid
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
