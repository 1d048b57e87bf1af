"""Training batches for the neck model: augmented patches, and some of the scan's own voxels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
import torch
from numpy.random import Generator
from torch import Tensor

from pipelines.contract import Case
from pipelines.ct.neck.labels import is_usable, unknown_heights
from pipelines.ct.neck.settings import GLANDS, ORGANS, OUTPUTS, NeckSettings
from pipelines.ct.patches import Judged, rescanned, without_strays
from pipelines.ct.settings import other_side
from pipelines.imaging.ct_sampling import AIR_HU, Field, lattice, sharp_field, soften
from pipelines.imaging.geometry import (
    Floats,
    corners,
    index_to_patient,
    overlap,
    transform,
    voxels,
)
from pipelines.learning import augment
from pipelines.learning.loop import Batch

PATCHES, JUDGED_VOXELS = 4, 36_000
REACH_MM, CENTRING_ERROR_MM = 130, 25
REMOVED_SHARE = 0.15


class Example:
    """A case, reduced to what training needs."""

    def __init__(self, case: Case, settings: NeckSettings) -> None:
        masks = {name: without_strays(mask) for name, mask in case.masks.items()}
        masks = {name: mask for name, mask in masks.items() if is_usable(name, mask)}
        self.name = case.name
        self.masks = {name: Field.of_mask(mask) for name, mask in masks.items()}
        self.unknown = {name: unknown_heights(name, mask) for name, mask in masks.items()}
        self.places = {name: some_places_in(mask) for name, mask in masks.items()}
        places = np.concatenate([*self.places.values()] or [corners(case.image)])
        near = case.image[overlap(case.image, [places.min(0) - REACH_MM, places.max(0) + REACH_MM])]
        self.ct = Field(soften(near, settings.blur_mm), AIR_HU)
        self.sharp = sharp_field(near)

    def knows(self, name: str, heights: Tensor) -> Tensor:
        known = torch.full_like(heights, name in self.masks, dtype=torch.bool)
        for low, high in self.unknown.get(name, ()):
            known &= (heights < low) | (heights > high)
        return known


def some_places_in(mask: sitk.Image) -> Floats:
    inside = np.argwhere(voxels(mask))[:, ::-1]
    return transform(index_to_patient(mask), inside[:: max(len(inside) // 100, 1)])


class Patches:
    """Each organ is drawn as often as the others, however few cases have it."""

    def __init__(self, examples: Sequence[Example], settings: NeckSettings) -> None:
        self.offsets = lattice(settings.patch_voxels, settings.stage.spacing_mm)
        groups = [[name] for name in ORGANS if name not in GLANDS] + [list(GLANDS), list(OUTPUTS)]
        targets = ([(e, n) for e in examples for n in group if n in e.masks] for group in groups)
        self.targets = [each for each in targets if each]
        self.targets += self.targets[:1]  # the cord twice, for its length

    def __call__(self, rng: Generator) -> Batch:
        patches = (self.patch(rng) for _ in range(PATCHES))
        *inputs, targets, known = map(torch.stack, zip(*patches, strict=True))
        return Batch(inputs, targets, known)

    def patch(self, rng: Generator) -> tuple[Tensor, ...]:
        """A patch; then the places, HU and targets of some of the scan's voxels in it."""
        group = self.targets[rng.integers(len(self.targets))]
        example, organ = group[rng.integers(len(group))]
        centre = rng.choice(example.places[organ]) + rng.normal(0, CENTRING_ERROR_MM, 3)
        matrix = augment.posture(rng)
        names = list(OUTPUTS)
        if rng.random() < 0.5:
            matrix = matrix * torch.tensor([-1, 1, 1])
            names = [other_side(name) for name in names]
        points = augment.repose(rng, self.offsets, matrix) + torch.from_numpy(centre).float()
        judged = Judged.draw(rng, JUDGED_VOXELS, example.sharp, points, self.offsets, matrix)
        centres = judged.centres
        plain, own = example.ct.at(points), example.sharp.at(centres)
        targets = {n: mask.at(centres) for n, mask in example.masks.items()}
        for gland in (n for n in GLANDS if n in targets and rng.random() < REMOVED_SHARE):
            # No case shows a gland that surgery took, and place alone must not be enough.
            fat = rng.uniform(-110, -30)
            plain = plain.lerp(torch.tensor(fat), (example.masks[gland].at(points) * 2).clamp(0, 1))
            own = own.lerp(torch.tensor(fat), (targets.pop(gland) * 2).clamp(0, 1))
        hu, lost = rescanned(rng, plain)
        seen = judged.seen(lost)
        return (
            *judged.inputs(own, plain, hu),
            torch.stack([targets.get(name, torch.zeros_like(own)) for name in names]),
            torch.stack([seen & example.knows(name, centres[:, 2]) for name in names]),
        )
