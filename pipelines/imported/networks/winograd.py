"""A 3 x 3 x 3 convolution with about a sixth of the multiplications, and the same result.

It is Winograd's minimal filtering (Lavin and Gray 2016) along the first two axes: n + 2 values give
n outputs by n + 2 products, and not by 3 n. Along the last axis the products are made plainly.
Every step is a product of matrices. torch's own convolutions on the processor do not do this.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

# Where the polynomials are evaluated, besides infinity. These keep the rounding errors small.
POINTS = {
    4: (0, 1, -1, 2, -2),
    6: (0, 1, -1, 2, -2, 1 / 2, -1 / 2),
    8: (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 3 / 4, -4 / 3),
}


@dataclass(frozen=True)
class Transforms:
    """Along one axis, for a run of `outputs` voxels."""

    outputs: int
    of_input: Tensor
    of_kernel: Tensor
    of_products: Tensor


@cache
def transforms(outputs: int) -> Transforms:
    def powers(count: int) -> Tensor:
        finite = np.vander(POINTS[outputs], count, increasing=True)
        return torch.from_numpy(np.vstack([finite, np.eye(count)[-1]]))

    matrices = powers(outputs + 2).inverse().T, powers(3), powers(outputs).T
    return Transforms(outputs, *(each.float().contiguous() for each in matrices))


def cheapest_run(size: int) -> int:
    """Long runs save the most, unless much of the last one lies beyond the end."""
    return min(POINTS, key=lambda outputs: -(-size // outputs) * (outputs + 2))


class Winograd:
    """For blocks that are `planes` thick, and whose rows come in runs of `rows`."""

    def __init__(self, weight: Tensor, planes: int, rows: int) -> None:
        self.across, self.down = transforms(planes), transforms(rows)
        both = torch.kron(self.across.of_kernel, self.down.of_kernel)
        kernels = both @ weight.permute(2, 3, 4, 1, 0).reshape(9, -1)
        self.kernels = kernels.view(planes + 2, rows + 2, 3, weight.shape[1], weight.shape[0])

    def __call__(self, block: Tensor) -> Tensor:
        """From (planes, rows, columns, channels) with a rim of one voxel, to the same without."""
        across, down = self.across, self.down
        planes, rows, columns, given = block.shape
        runs, width = (rows - 2) // down.outputs, self.kernels.shape[-1]
        points, voxels = down.outputs + 2, runs * columns
        # All the rows lie end to end. What is computed across their joints is cut off at last.
        inputs = block.new_zeros(points, voxels + 2, given)
        inputs_by_run = inputs[:, :voxels].view(points, runs, -1).transpose(0, 1)
        products = block.new_empty(points, voxels, width)
        products_by_run = products.view(points, runs, -1).transpose(0, 1)
        sums = block.new_empty(planes, runs, down.outputs, columns * width)
        mixed = (across.of_input @ block.view(planes, -1)).view(planes, rows, -1)
        for plane, kernels, summed in zip(mixed, self.kernels, sums, strict=True):
            overlapping = plane.unfold(0, points, down.outputs).transpose(1, 2)
            torch.bmm(down.of_input.expand(runs, -1, -1), overlapping, out=inputs_by_run)
            torch.bmm(inputs[:, :voxels], kernels[:, 0], out=products)
            products.baddbmm_(inputs[:, 1:-1], kernels[:, 1])
            products.baddbmm_(inputs[:, 2:], kernels[:, 2])
            torch.bmm(down.of_products.expand(runs, -1, -1), products_by_run, out=summed)
        outputs = across.of_products @ sums.view(planes, -1)
        return outputs.view(planes - 2, rows - 2, columns, width)[:, :, :-2]
