"""Smooth fields on B-spline knots, and stochastic gradient descent to fit them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pipelines.imaging.fields import Volume, along_axes

DERIVATIVES = ((2, 0, 0), (0, 2, 0), (0, 0, 2), (1, 1, 0), (1, 0, 1), (0, 1, 1))


class Spline:
    """Cubic B-splines over a volume's voxels."""

    def __init__(self, volume: Volume, knots_mm: float) -> None:
        self.bases = []
        for count, mm in zip(volume.size, volume.spacing, strict=True):
            positions = np.arange(count) * mm / knots_mm
            apart = np.abs(positions[:, None] - np.arange(-1, np.ceil(positions[-1]) + 2))
            basis = (np.maximum(2 - apart, 0) ** 3 - 4 * np.maximum(1 - apart, 0) ** 3) / 6
            self.bases.append(volume.tensor(basis))
        # For each axis and second derivative, the mean square of the differences along that axis.
        self.forms = []
        for basis, orders in zip(self.bases, np.transpose(DERIVATIVES), strict=True):
            steps = [np.diff(np.eye(basis.shape[1]), order, 0) for order in orders]
            self.forms.append(volume.tensor([each.T @ each / len(each) for each in steps]))
        self.forms[0] *= volume.tensor([1, 1, 1, 2, 2, 2])[:, None, None] / knots_mm**4

    def zeros(self, channels: int) -> Tensor:
        return self.bases[0].new_zeros(channels, *(basis.shape[1] for basis in self.bases[::-1]))

    def field(self, knots: Tensor, indices: Sequence[Tensor] | None = None) -> Tensor:
        """Its values at every voxel, or at some columns, rows and slices."""
        if indices is None:
            return along_axes(knots, self.bases)
        return along_axes(knots, [basis[i] for basis, i in zip(self.bases, indices, strict=True)])

    def bending(self, knots: Tensor) -> Tensor:
        """The mean squared second derivative, which leaves shifts, turns and scaling free."""
        pull = knots.detach().expand(len(DERIVATIVES), *knots.shape)
        for form in self.forms:  # each product brings the next axis to the end
            pull = form @ pull.reshape(len(form), -1, form.shape[1]).mT
        pull = pull.sum(0).view(-1, len(knots)).T.flatten() / len(knots)
        # A quadratic form's gradient is twice this, so autograd need not go through the products.
        return (2 * knots - knots.detach()).flatten() @ pull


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
        for value, gradient, (first_moment, second_moment), stride in zip(
            values, gradients, moments, strides, strict=True
        ):
            first_moment.lerp_(gradient, 0.2)
            second_moment.lerp_(gradient.square(), 0.05)
            # At knots where the images say little, this keeps noise from being amplified.
            floor = 0.1 * second_moment.mean() if value.ndim > 1 else 0
            value.data.addcdiv_(
                first_moment, (second_moment + floor + 1e-24).sqrt(), value=-rate * stride
            )
    return [value.detach() for value in values]


def sublattice(volume: Volume, count: int, rng: Generator) -> list[Tensor]:
    """Random columns, rows and slices, evenly spread, that cross in about `count` voxels."""
    extent = volume.size * volume.spacing
    wanted = np.ceil(np.minimum(extent * (count / extent.prod()) ** (1 / 3), volume.size))
    return [
        volume.tensor((np.arange(n) + rng.random(int(n))) * size // n).long()
        for n, size in zip(wanted, volume.size, strict=True)
    ]


class Table:
    """Values at a volume's voxels, to be picked many times."""

    def __init__(self, *channels: Tensor) -> None:
        self.values = torch.cat(channels).contiguous()

    def at(self, indices: Sequence[Tensor]) -> Tensor:
        """Of shape (channel, count), where some columns, rows and slices cross."""
        x, y, z = indices
        channels, _, rows, columns = self.values.shape
        voxels = (z[:, None, None] * rows + y[:, None]) * columns + x
        return self.values.view(channels, -1).index_select(1, voxels.flatten())
