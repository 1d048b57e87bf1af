"""From a network's coarse probabilities to the scan's own voxels, each judged by a refiner."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import SimpleITK as sitk
import torch
from torch import Tensor

from pipelines.ct.network import Refiner
from pipelines.imaging.ct_sampling import AIR_HU, DENSEST_HU
from pipelines.imaging.device import best_device, best_precision
from pipelines.imaging.fields import Volume, moved
from pipelines.imaging.geometry import Floats
from pipelines.imaging.softened import Softened

DENOISE_MM, SMOOTHING_MM = 0.6, 1.0
AT_ONCE = 1 << 15  # voxels, whose hidden layer then stays in the processor's cache


@dataclass(frozen=True)
class Look:
    """What a refiner makes of the scan on a lattice, from its `first` point to its `last`."""

    network: Refiner
    maps: Tensor
    first: Tensor
    last: Tensor

    @classmethod
    @torch.inference_mode()
    def at(cls, points: Tensor, scan: Softened, network: Refiner) -> Look:
        hu = scan.at(points)
        device = best_device()
        with best_precision(device):
            maps = network.maps_of(hu[None, None].to(device))
        return cls(network, maps, points[0, 0, 0].clone(), points[-1, -1, -1].clone())

    def places_of(self, points: Tensor) -> Tensor:
        """From -1 to 1 across the lattice."""
        return (2 * points - self.first - self.last) / (self.last - self.first)

    @torch.inference_mode()
    def coarse(self, outputs: Sequence[int]) -> Tensor:
        """Some structures' chances on the lattice itself, of shape (structure, z, y, x)."""
        parts = self.maps.flatten(2).split(AT_ONCE, 2)
        logits = [self.network.logits_of(part, part[:, -1])[0, list(outputs)] for part in parts]
        return torch.cat(logits, 1).sigmoid_().view(-1, *self.maps.shape[2:]).cpu()

    @torch.inference_mode()
    def chances(self, points: Tensor, hu: Tensor) -> Tensor:
        """Of shape (structure, voxel), for voxels with these centres and values."""
        inputs = (each[None].to(self.maps.device) for each in (self.places_of(points), hu))
        return self.network.logits_at(self.maps, *inputs)[0].sigmoid().cpu()


def refined(
    chance: Floats,
    crop: sitk.Image,
    chosen: Tensor,
    looks: Sequence[Look],
    output: int = 0,
    weight: float = 1,
) -> Tensor:
    """Blend the looks' mean probability into `chance`, in place, where `chosen`. Then smooth it."""
    blended = torch.from_numpy(chance).clamp_(0, 1)
    for index, points, hu in voxels_of(crop, chosen):
        mean_chance = torch.stack([look.chances(points, hu)[output] for look in looks]).mean(0)
        blended[index] = blended[index].lerp(mean_chance, weight)
    return Volume.on(blended, crop).blurred(SMOOTHING_MM).values[0]


def voxels_of(
    crop: sitk.Image, chosen: Tensor
) -> Iterator[tuple[tuple[Tensor, ...], Tensor, Tensor]]:
    """Some at a time: their indices, centres and HU."""
    scan = Volume.of(crop).blurred(DENOISE_MM)
    for part in chosen.nonzero().split(AT_ONCE):
        index = part.unbind(1)
        points = moved(scan.tensor(scan.affine), part.flip(1).float())
        yield index, points, scan.values[0][index].clamp(AIR_HU, DENSEST_HU)
