"""A small 3D U-Net with one sigmoid output for each structure."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipelines.ct.settings import Settings

RARE_LOGIT = -4.0
CLUES = 6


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
        for enlarge, level, skip in zip(self.enlarge, self.up, skips[-2::-1], strict=True):
            features = level(enlarge(features) + skip)
        logits: Tensor = self.head(features)
        return logits


class Refiner(nn.Module):
    """Draws a left parotid in a cube around it, and judges each of the scan's own voxels.

    The U-Net sees a blurred scan. A small network then adds the voxel's own HU, which tells on
    which side of an edge it lies.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.unet = UNet(settings.refiner.widths, settings.windows_hu, CLUES)
        assert self.unet.head.bias is not None
        nn.init.zeros_(self.unet.head.bias)
        self.judge = nn.Sequential(nn.Linear(CLUES + 4, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, cube: Tensor, places: Tensor, hu: Tensor) -> Tensor:
        """`places` is (sample, voxel, 3), from -1 to 1 across the cube; `hu` is (sample, voxel).

        The logits are (1, sample, voxel), so that the loss gives each gland a Dice of its own.
        """
        maps = torch.cat([self.unet(cube).float().contiguous(), cube], 1)
        with torch.autocast(cube.device.type, enabled=False):
            sampled = functional.grid_sample(
                maps, places[:, None, None], "bilinear", "border", True
            )
            clues, blurred = sampled[:, :-1, 0, 0].transpose(1, 2), sampled[:, -1, 0, 0]
            own = [
                hu.clamp(-200, 250) / 100,
                hu.clamp(-1000, 1000) / 500,
                (hu - blurred).clamp(-150, 150) / 50,
                blurred.clamp(-200, 250) / 100,
            ]
            judged: Tensor = self.judge(torch.cat([clues / 3, torch.stack(own, -1)], -1))
        return (clues[..., 0] + judged[..., 0] + RARE_LOGIT / 2)[None]


class Networks(nn.Module):
    """The locator searches a whole scan coarsely; the segmenter draws within the head."""

    def __init__(self, settings: Settings, structures: int) -> None:
        super().__init__()
        self.locator = UNet(settings.locator.widths, settings.windows_hu, structures)
        self.segmenter = UNet(settings.segmenter.widths, settings.windows_hu, structures)
        self.refiner = Refiner(settings)
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
