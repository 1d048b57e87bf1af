"""Training batches: augmented patches of contoured scans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from numpy.random import Generator
from torch import Tensor

from pipelines.contract import Case
from pipelines.ct.settings import PAROTIDS, Settings, other_side
from pipelines.imaging.ct_sampling import (
    AIR_HU,
    Field,
    lattice,
    mirror_of,
    sharp_field,
    soften,
)
from pipelines.imaging.geometry import (
    Floats,
    centroid,
    corners,
    on_grid,
    overlap,
    voxels,
)
from pipelines.imaging.morphology import drop_islands
from pipelines.learning import augment
from pipelines.learning.loop import Batch

REACH_MM = np.array([130, 80, 80])
JUDGED_VOXELS = 9000
CENTRING_ERROR_MM = 6
Patch = tuple[Tensor, Tensor, Tensor]


class Example:
    """A case, reduced to what training needs so that hundreds fit in memory."""

    def __init__(self, case: Case, settings: Settings) -> None:
        self.name = case.name
        self.ct = Field(soften(case.image, settings.blur_mm), AIR_HU)
        self.corners = corners(case.image)
        self.masks: dict[str, Field] = {}
        self.centres: dict[str, Floats] = {}
        for name, drawn in case.masks.items():
            mask = without_strays(drawn)
            self.masks[name] = Field.of_mask(mask)
            self.centres[name] = centroid(mask)
        self.midpoint = np.mean([self.centres[name] for name in PAROTIDS], 0)
        around = overlap(case.image, [self.midpoint - REACH_MM, self.midpoint + REACH_MM])
        self.sharp = sharp_field(case.image[around])

    def patch(self, rng: Generator, centre: Floats, offsets: Tensor, names: Sequence[str]) -> Patch:
        """HU, targets and where the targets are known; mirrored half of the time."""
        if rng.random() < 0.5:
            offsets = offsets.flip(2)
            names = [other_side(name) for name in names]
        points = augment.repose(rng, offsets) + torch.from_numpy(centre).float()
        hu, lost = rescanned(rng, self.ct.at(points))
        seen = (self.ct.covers(points) & ~lost).float()
        nothing = torch.zeros_like(hu)
        targets = [self.masks[name].at(points) if name in self.masks else nothing for name in names]
        # Beyond the scan a structure may go on or not, so the output there is left free.
        known = [seen if name in self.masks else nothing for name in names]
        return hu[None], torch.stack(targets), torch.stack(known)


@dataclass(frozen=True)
class Judged:
    """Some of a scan's own voxels, each the nearest to a `chosen` point of a patch."""

    chosen: Tensor
    centres: Tensor
    places: Tensor
    covered: Tensor

    @classmethod
    def draw(
        cls,
        rng: Generator,
        count: int,
        sharp: Field,
        points: Tensor,
        offsets: Tensor,
        matrix: Tensor,
    ) -> Judged:
        """The patch's `points` are its `offsets`, reposed by the `matrix`."""
        chosen = torch.from_numpy(rng.integers(points[..., 0].numel(), size=count))
        near = points.reshape(-1, 3)[chosen]
        centres = sharp.nearest_centres(near)
        places = offsets.reshape(-1, 3)[chosen] + (centres - near) @ matrix.inverse()
        return cls(chosen, centres, places / offsets[-1, -1, -1], sharp.covers(centres))

    def inputs(self, own: Tensor, plain: Tensor, hu: Tensor) -> Patch:
        """For a refiner. The voxels' `own` values change as the patch did, from `plain` to `hu`."""
        return hu[None], self.places, own + (hu - plain).flatten()[self.chosen]

    def seen(self, lost: Tensor) -> Tensor:
        return self.covered & ~lost.flatten()[self.chosen]


def rescanned(rng: Generator, plain: Tensor) -> tuple[Tensor, Tensor]:
    """A patch as another scan might show it, and the part of it that this one lacks."""
    lost = augment.unscanned(rng, plain.shape)
    return augment.rescan(rng, plain.clone()).masked_fill(lost, AIR_HU), lost


def without_strays(mask: sitk.Image) -> sitk.Image:
    return on_grid(drop_islands(voxels(mask), keep_share=0.1), mask)


def stack(patches: Sequence[Patch]) -> Batch:
    hu, targets, known = (torch.stack(part) for part in zip(*patches, strict=True))
    return Batch([hu], targets, known)


class Patches:
    """Draws the batches of each network."""

    def __init__(
        self, examples: Sequence[Example], names: Sequence[str], settings: Settings
    ) -> None:
        self.examples, self.names, self.settings = examples, names, settings
        self.coarse = lattice((32, 32, 32), settings.locator.spacing_mm)
        self.fine = lattice((48, 48, 48), settings.segmenter.spacing_mm)
        self.cube = lattice([settings.cube_voxels] * 3, settings.refiner.spacing_mm)

    def for_locator(self, rng: Generator) -> Batch:
        return stack([self.head(rng), self.head(rng), self.anywhere(rng), self.no_head(rng)])

    def for_segmenter(self, rng: Generator) -> Batch:
        return stack([self.parotid(rng), self.within_box(rng)])

    def for_refiner(self, rng: Generator) -> Batch:
        glands = [self.gland(rng) for _ in range(3)]
        *inputs, targets, known = map(torch.stack, zip(*glands, strict=True))
        return Batch(inputs, targets[:, None], known[:, None], dice_by_sample=True)

    def gland(self, rng: Generator) -> tuple[Tensor, ...]:
        """A cube around a parotid; then the places, HU and targets of some of the scan's voxels."""
        example = self.any_example(rng)
        name = PAROTIDS[rng.integers(2)]
        matrix = augment.posture(rng) * mirror_of(name)
        centre = example.centres[name] + mirror_of(name).numpy() * self.settings.cube_offset_mm
        centre += rng.normal(0, CENTRING_ERROR_MM, 3)
        points = augment.repose(rng, self.cube, matrix) + torch.from_numpy(centre).float()
        plain = example.ct.at(points)
        hu, lost = rescanned(rng, plain)
        judged = Judged.draw(rng, JUDGED_VOXELS, example.sharp, points, self.cube, matrix)
        inputs = judged.inputs(example.sharp.at(judged.centres), plain, hu)
        return *inputs, example.masks[name].at(judged.centres), judged.seen(lost).float()

    def any_example(self, rng: Generator) -> Example:
        return self.examples[int(rng.integers(len(self.examples)))]

    def head(self, rng: Generator) -> Patch:
        example = self.any_example(rng)
        centre = example.midpoint + rng.uniform(-60, 60, 3)
        return example.patch(rng, centre, self.coarse, self.names)

    def anywhere(self, rng: Generator) -> Patch:
        example = self.any_example(rng)
        centre = rng.uniform(example.corners.min(0), example.corners.max(0))
        return example.patch(rng, centre, self.coarse, self.names)

    def no_head(self, rng: Generator) -> Patch:
        """What the locator must not take for a head in the orientation that the tags claim."""
        if rng.random() < 0.25:
            hu = augment.shapeless_body(rng, self.coarse.shape[:3])
        else:
            example = self.any_example(rng)
            centre = example.midpoint + rng.uniform([-60, -60, -180], 60)
            offsets = augment.disorient(rng, augment.repose(rng, self.coarse))
            hu = example.ct.at(offsets + torch.from_numpy(centre).float())
        targets = torch.zeros(len(self.names), *hu.shape)
        return augment.rescan(rng, hu)[None], targets, torch.ones_like(targets)

    def parotid(self, rng: Generator) -> Patch:
        example = self.any_example(rng)
        gland = example.centres[PAROTIDS[rng.integers(2)]]
        centre = gland + rng.uniform(0, 0.6) * (example.midpoint - gland) + rng.normal(0, 12, 3)
        return example.patch(rng, centre, self.fine, self.names)

    def within_box(self, rng: Generator) -> Patch:
        example = self.any_example(rng)
        centre = example.midpoint + self.settings.box_offset_mm + rng.uniform(-45, 45, 3)
        return example.patch(rng, centre, self.fine, self.names)
