"""Overlapping tiles, laid and blended as nnU-Net does. Those that do not matter are left out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipelines.contract import InputError
from pipelines.imaging.device import best_device
from pipelines.imaging.geometry import Bools, Box
from pipelines.imported.grids import reach_of, resample, shifted, span

LEAST_WEIGHT = 0.25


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


def lanes(size: int, side: int, step: float, scale: float) -> list[tuple[slice, slice]]:
    """Along one axis: each tile's range, and where it counts on a grid `scale` times finer."""
    firsts = starts(size, side, step)
    weights = torch.zeros(len(firsts), max(size, side))
    for row, first in zip(weights, firsts, strict=True):
        row[max(first, 0) :][:side] = bell(side)
    spans = [span(row >= LEAST_WEIGHT) for row in weights / weights.sum(0)]
    return [
        (
            slice(first, first + side),
            slice(int(weighty.start * scale), math.ceil(weighty.stop * scale)),
        )
        for first, weighty in zip(firsts, spans, strict=True)
    ]


def lay(shape: Sequence[int], patch: Sequence[int], step: float, wanted: Bools) -> list[Box]:
    """The tiles that count in a wanted voxel. `wanted` covers the grid, at any fineness."""
    axes = [
        lanes(size, side, step if side > 1 else 1, fine / size)
        for size, side, fine in zip(shape, patch, wanted.shape, strict=True)
    ]
    laid = (zip(*lane, strict=True) for lane in itertools.product(*axes))
    return [tile for tile, weighty in laid if wanted[weighty].any()]


def blend(answer: Callable[[Box], Tensor], tiles: Sequence[Box], onto: Sequence[Tensor]) -> Blend:
    """The weighted mean of the answers, resampled `onto` a grid. Half precision saves memory."""
    ends = np.array([[(part.start, part.stop) for part in tile] for tile in tiles])
    low, high = ends[..., 0].min(0), ends[..., 1].max(0)
    device = best_device()
    whole = tuple(map(slice, low.tolist(), high.tolist()))
    first, second, third = (bell(part.stop - part.start).to(device) for part in tiles[0])
    window = first[:, None, None] * second[:, None] * third
    weights = torch.zeros((high - low).tolist(), device=device)
    for tile in tiles:
        weights[shifted(tile, whole)] += window
    box, _ = reach_of(whole, onto)
    total = None
    for tile in tiles:
        values = answer(tile)
        reached, by = reach_of(tile, onto)
        if not values.sum().isfinite():
            raise InputError("Its network gave values that are not finite numbers.")
        if total is None:
            size = (part.stop - part.start for part in box)
            total = values.new_zeros((len(values), *size), dtype=torch.half)
        values.mul_(window / weights[shifted(tile, whole)])
        total[:, *shifted(reached, box)] += resample(values, by).half()
    assert total is not None
    return Blend(total, box)
