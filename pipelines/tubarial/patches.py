"""Training batches: slices through contoured glands, bent and seen askew."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from pipelines.imaging.ct_sampling import Field
from pipelines.imaging.geometry import Floats, bounding_box, on_grid, voxels
from pipelines.imaging.morphology import drop_islands
from pipelines.learning import augment
from pipelines.learning.loop import Batch
from pipelines.tubarial.network import channels_of
from pipelines.tubarial.settings import Settings
from pipelines.tubarial.slab import Slab

SLICES_PER_BATCH = 16
ELASTIC_MM, ELASTIC_KNOTS_MM = 2.5, 25
PERSPECTIVE = 0.06
MIDPOINT_ERROR_MM = 3
STREAKED_SHARE = 0.2


@dataclass(frozen=True)
class Gland:
    """One side of one case. `ct` and `mask` share a grid, cut down to the head."""

    patient: str
    name: str
    ct: sitk.Image
    mask: sitk.Image
    midpoint: Floats

    def slab(self, settings: Settings) -> Slab:
        return Slab.cut(self.ct, self.name, self.midpoint, settings)

    def without_strays(self, margin: int = 0) -> sitk.Image:
        mask = on_grid(drop_islands(voxels(self.mask), keep_share=0.1), self.mask)
        return mask[bounding_box(mask, margin)]


class Slices:
    """Draws the batches. The paper's whole slices come one at a time, with its augmentation."""

    def __init__(self, glands: Sequence[Gland], settings: Settings) -> None:
        self.settings, self.size = settings, 1 if settings.whole_slices else SLICES_PER_BATCH
        self.sides = [(each.slab(settings), Field(each.without_strays(2))) for each in glands]
        self.steps_per_epoch = sum(len(slab) for slab, _ in self.sides) / self.size

    def __call__(self, rng: Generator) -> Batch:
        drawn = zip(*(self.one(rng) for _ in range(self.size)), strict=True)
        hu, heights, targets, known = map(torch.stack, drawn)
        return Batch([channels_of(hu, heights, self.settings)], targets[:, None], known[:, None])

    def one(self, rng: Generator) -> tuple[Tensor, ...]:
        slab, mask = self.sides[rng.integers(len(self.sides))]
        index = int(rng.integers(len(slab)))
        points = slab.points(index, distort(rng, slab.pixels(), slab.grid.GetSpacing()[0]))
        if self.settings.whole_slices:
            hu = slab.scan.at(points)
        else:
            error = torch.from_numpy(rng.normal(0, MIDPOINT_ERROR_MM, 3)).float()
            centre = slab.centre
            points = (points - centre) @ augment.posture(rng) + centre + error
            hu = augment.recalibrate(rng, slab.scan.at(points))
            if rng.random() < STREAKED_SHARE:
                hu = augment.add_streaks(rng, hu)
        plane = points[self.settings.context_mm.index(0)]
        height = torch.tensor(slab.height_mm(index))
        return hu, height, mask.at(plane), slab.scan.covers(plane).float()


def distort(rng: Generator, pixels: Tensor, pixel_mm: float) -> Tensor:
    """A random perspective, then an elastic warp, of (row, column, 2) pixel positions."""
    half = pixels[-1, -1] / 2
    unit = pixels / half - 1
    change = torch.from_numpy(rng.uniform(-PERSPECTIVE, PERSPECTIVE, (2, 3))).float()
    askew = (unit + unit @ change[:, :2]) / (1 + unit @ change[:, 2:])
    knots = [round(side * pixel_mm / ELASTIC_KNOTS_MM) + 1 for side in pixels.shape[:2]]
    coarse = torch.from_numpy(rng.standard_normal((1, 2, *knots), np.float32))
    warp = functional.interpolate(coarse, pixels.shape[:2], mode="bilinear", align_corners=True)
    return (askew + 1) * half + warp[0].movedim(0, -1) * rng.uniform(0, ELASTIC_MM / pixel_mm)
