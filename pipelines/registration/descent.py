"""Smooth fields on B-spline knots, and stochastic gradient descent to fit them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pipelines.imaging.fields import Volume, along_axes


class Spline:
    """Cubic B-splines over a volume's voxels."""

    def __init__(self, volume: Volume, knots_mm: float) -> None:
        self.knots_mm, self.bases = knots_mm, []
        for count, mm in zip(volume.size, volume.spacing, strict=True):
            positions = np.arange(count) * mm / knots_mm
            apart = np.abs(positions[:, None] - np.arange(-1, np.ceil(positions[-1]) + 2))
            basis = (np.maximum(2 - apart, 0) ** 3 - 4 * np.maximum(1 - apart, 0) ** 3) / 6
            self.bases.append(volume.tensor(basis))

    def zeros(self, channels: int) -> Tensor:
        return self.bases[0].new_zeros(channels, *(basis.shape[1] for basis in self.bases[::-1]))

    def field(self, knots: Tensor, indices: Sequence[Tensor] | None = None) -> Tensor:
        """Its values at every voxel, or at some columns, rows and slices."""
        if indices is None:
            return along_axes(knots, self.bases)
        return along_axes(knots, [basis[i] for basis, i in zip(self.bases, indices, strict=True)])

    def bending(self, knots: Tensor) -> Tensor:
        """The mean squared second derivative, which leaves shifts, turns and scaling free."""
        slopes = [knots.diff(dim=axis) for axis in (1, 2, 3)]
        terms = [
            slopes[a].diff(dim=b + 1).square().mean() * (1 if a == b else 2)
            for a in range(3)
            for b in range(a, 3)
        ]
        return torch.stack(terms).sum() / self.knots_mm**4


def minimise(
    loss: Callable[..., Tensor], starts: Sequence[Tensor], strides: Sequence[float], steps: int
) -> list[Tensor]:
    """Adam with a cosine decay. `torch.optim` would add a second of imports to a command."""
    values = [start.clone().requires_grad_() for start in starts]
    moments = [(torch.zeros_like(start), torch.zeros_like(start)) for start in starts]
    for step in range(1, steps + 1):
        rate = (1 + math.cos(math.pi * (step - 1) / steps)) / 2
        rate *= math.sqrt(1 - 0.95**step) / (1 - 0.8**step)
        gradients = torch.autograd.grad(loss(*values), values)
        for value, gradient, (drift, energy), stride in zip(
            values, gradients, moments, strides, strict=True
        ):
            drift.lerp_(gradient, 0.2)
            energy.lerp_(gradient.square(), 0.05)
            # At knots where the images say little, this keeps noise from being amplified.
            floor = 0.1 * energy.mean() if value.ndim > 1 else 0
            value.data.addcdiv_(drift, (energy + floor + 1e-24).sqrt(), value=-rate * stride)
    return [value.detach() for value in values]


def sublattice(volume: Volume, count: int, rng: Generator) -> list[Tensor]:
    """Random columns, rows and slices, evenly spread, that cross in about `count` voxels."""
    extent = volume.size * volume.spacing
    wanted = np.ceil(np.minimum(extent * (count / extent.prod()) ** (1 / 3), volume.size))
    return [
        volume.tensor((np.arange(n) + rng.random(int(n))) * size // n).long()
        for n, size in zip(wanted, volume.size, strict=True)
    ]


def values_on(volume: Volume, indices: Sequence[Tensor]) -> Tensor:
    x, y, z = indices
    voxels = (z[:, None, None] * volume.values.shape[2] + y[:, None]) * volume.values.shape[3] + x
    return volume.values.flatten(1).index_select(1, voxels.flatten()).view(-1, *voxels.shape)
