"""Overlapping tiles, laid and blended as nnU-Net does. Those that do not matter are left out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pipelines.contract import InputError
from pipelines.imaging.device import best_device
from pipelines.imaging.geometry import Bools, Box
from pipelines.imported.boxes import around, rescaled, shifted, sides_of
from pipelines.imported.grids import reach_of, resample, span

# A tile's share of the weight in a voxel: where it decides, and where it still matters.
DECISIVE_SHARE, LEAST_SHARE = 0.25, 0.05


@dataclass(frozen=True)
class Tile:
    """The network is given its `box`, and `used` of its answer is blended.

    It has a decisive share of the weight in `core`, and hardly any beyond `reach`.
    """

    box: Box
    core: Box
    reach: Box
    used: Box


@dataclass(frozen=True)
class Blend:
    """Each channel's values in a box of a grid. They are 0 where no tile lay."""

    values: Tensor
    box: Box


def bell(side: int) -> Tensor:
    return (-0.5 * ((torch.arange(side) - side // 2) / (side / 8)) ** 2).exp()


def starts(size: int, side: int, step: float) -> list[int]:
    """A grid that is smaller than the tile lies in its middle."""
    if size <= side:
        return [-((side - size) // 2)]
    gaps = math.ceil((size - side) / (side * step))
    return [round((size - side) / gaps * number) for number in range(gaps + 1)]


def lanes(size: int, side: int, step: float) -> list[tuple[slice, slice, slice]]:
    """Along one axis: each tile's range, its core and its reach."""
    firsts = starts(size, side, step)
    weights = torch.zeros(len(firsts), max(size, side))
    for row, first in zip(weights, firsts, strict=True):
        row[max(first, 0) :][:side] = bell(side)
    shares = (weights / weights.sum(0))[:, :size]
    return [
        (slice(first, first + side), span(row >= DECISIVE_SHARE), span(row >= LEAST_SHARE))
        for first, row in zip(firsts, shares, strict=True)
    ]


def lay(shape: Sequence[int], patch: Sequence[int], step: float, wanted: Bools) -> list[Tile]:
    """The tiles that decide in a wanted voxel. `wanted` covers the grid, at any fineness."""
    axes = [
        lanes(size, side, step if side > 1 else 1) for size, side in zip(shape, patch, strict=True)
    ]
    laid = (zip(*lane, strict=True) for lane in itertools.product(*axes))
    return [
        Tile(box, core, reach, used=box)
        for box, core, reach in laid
        if wanted[rescaled(core, shape, wanted.shape)].any()
    ]


def blend(answers: Iterable[Tensor], tiles: Sequence[Tile], onto: Sequence[Tensor]) -> Blend:
    """The weighted mean of the answers, resampled `onto` a grid. Half precision saves memory."""
    device, covered = best_device(), around([tile.used for tile in tiles])
    first, second, third = (bell(side).to(device) for side in sides_of(tiles[0].box))
    window = first[:, None, None] * second[:, None] * third
    weights = torch.zeros(sides_of(covered), device=device)
    for tile in tiles:
        weights[shifted(tile.used, covered)] += window[shifted(tile.used, tile.box)]
    box, _ = reach_of(covered, onto)
    total, answers = None, iter(answers)
    for tile in tiles:
        values = next(answers)
        if not values.sum().isfinite():
            raise InputError("Its network gave values that are not finite numbers.")
        if total is None:
            total = values.new_zeros((len(values), *sides_of(box)), dtype=torch.half)
        values *= window[shifted(tile.used, tile.box)] / weights[shifted(tile.used, covered)]
        reached, by = reach_of(tile.used, onto)
        for channel, sums in enumerate(total[:, *shifted(reached, box)]):
            sums += resample(values[channel], by).half()
        del values  # or it would take memory while the next is computed
    assert total is not None
    return Blend(total, box)
