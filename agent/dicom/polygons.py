"""Between a plane of a mask and closed outlines, in (column, row) pixel coordinates.

Outlines run midway between voxel centres, and filling asks which centres they enclose an odd
number of times. Each therefore undoes the other exactly.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from pipelines.imaging.geometry import Bools, Floats

REPEAT_MM = 0.2
RETRACED_SHARE = 0.7
SIDES = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])  # of a pixel, in the order of its outline


def trace(plane: Bools) -> list[Floats]:
    """The corners of the pixels' staircase. A hole is a ring of its own."""
    return [corners_of(ring) for ring in edge_points(plane)]


def edge_points(plane: Bools) -> list[Floats]:
    """Rings through each point midway between a pixel of the mask and a neighbour outside it.

    Those around the mask have a positive area, and those around its holes a negative one. Pixels
    that touch only at a corner lie apart. scikit-image and contourpy take several times as long.
    """
    padded = np.zeros((plane.shape[0] + 2, plane.shape[1] + 2), bool)
    padded[1:-1, 1:-1] = plane
    width, flat = padded.shape[1], padded.ravel()
    steps = SIDES @ (1, width)
    middle = flat[width:-width]
    edges = [np.flatnonzero(middle > flat[width + step :][: len(middle)]) for step in steps]
    pixel, side = np.concatenate(edges) + width, np.repeat(np.arange(4), list(map(len, edges)))
    # An outline turns around its pixel, or goes on to the pixel ahead, or to the diagonal one.
    ahead = pixel + steps[(side + 1) % 4]
    diagonal = ahead + steps[side]
    next_pixel = np.where(flat[ahead], np.where(flat[diagonal], diagonal, ahead), pixel)
    next_side = np.where(flat[ahead], side - flat[diagonal], side + 1) % 4
    following = np.searchsorted(side * flat.size + pixel, next_side * flat.size + next_pixel)
    points = np.column_stack([pixel % width, pixel // width]) - 1 + SIDES[side] / 2
    return [points[cycle] for cycle in cycles_in(following.tolist())]


def cycles_in(following: list[int]) -> Iterator[list[int]]:
    is_visited = [False] * len(following)
    for index in range(len(following)):
        cycle = []
        while not is_visited[index]:
            is_visited[index] = True
            cycle.append(index)
            index = following[index]
        if cycle:
            yield cycle


def corners_of(ring: Floats) -> Floats:
    arriving, leaving = ring - np.roll(ring, 1, 0), np.roll(ring, -1, 0) - ring
    return np.asarray(ring[arriving[:, 0] * leaving[:, 1] != arriving[:, 1] * leaving[:, 0]])


def fill(rings: Sequence[Floats], shape: tuple[int, int]) -> Bools:
    return even_odd(without_retraces(rings, shape), shape)


def without_retraces(rings: Sequence[Floats], shape: tuple[int, int]) -> list[Floats]:
    """A ring that all but retraces a larger one is a second try at it, and no hole in it."""
    boxes = np.array([[*ring.min(0), *ring.max(0)] for ring in rings])
    sides = boxes[:, 2:] - boxes[:, :2]
    kept: list[int] = []
    for index in np.argsort(-sides.prod(1), kind="stable"):
        apart = np.abs(boxes[kept] - boxes[index]).max(1)
        near = compress(kept, apart < (1 - RETRACED_SHARE) * sides[index].max())
        if not any(retraces(rings[index], rings[other], shape) for other in near):
            kept.append(index)
    return [rings[index] for index in kept]


def retraces(ring: Floats, larger: Floats, shape: tuple[int, int]) -> bool:
    """The inside of a thin wall keeps clear of its outside."""
    inner_area, larger_area = even_odd([ring], shape), even_odd([larger], shape)
    if np.count_nonzero(inner_area & larger_area) < RETRACED_SHARE * np.count_nonzero(
        inner_area | larger_area
    ):
        return False
    padded = np.pad(larger_area, 1)
    core = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    return bool((inner_area > core).any())


def even_odd(rings: Sequence[Floats], shape: tuple[int, int]) -> Bools:
    """Fill by the even-odd rule, with which nested rings, keyholes and either winding all work."""
    height, width = shape
    start = np.concatenate(rings)
    end = np.concatenate([np.roll(ring, -1, 0) for ring in rings])
    # An edge owns its top end only, and is walked downwards, so that a slit's two sides cancel.
    top = np.where((start[:, 1] <= end[:, 1])[:, None], start, end)
    bottom = np.where((start[:, 1] <= end[:, 1])[:, None], end, start)
    first, last = (np.clip(np.ceil(point[:, 1]), 0, height).astype(int) for point in (top, bottom))
    counts = last - first
    edge = np.repeat(np.arange(len(counts)), counts)
    row = first[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    run, rise = (bottom - top)[edge].T
    column = top[edge, 0] + (row - top[edge, 1]) * run / rise
    crossings = np.zeros((height, width + 1), np.uint8)
    np.bitwise_xor.at(crossings, (row, np.clip(np.ceil(column), 0, width).astype(int)), 1)
    return np.asarray(np.bitwise_xor.accumulate(crossings, axis=1)[:, :-1] > 0)


def without_repeats(outlines: Sequence[Floats]) -> list[Floats]:
    """A repeat would cancel its outline. It may run the other way, start elsewhere or be rounded.

    These are in millimetres. Only outlines with the same bounding box are compared.
    """
    boxes = np.array([[*each.min(0), *each.max(0)] for each in outlines]).reshape(-1, 6)
    order = np.argsort(boxes.sum(1), kind="stable")
    firsts = np.searchsorted(boxes.sum(1)[order], boxes.sum(1)[order] - 6 * REPEAT_MM)
    kept = np.ones(len(outlines), bool)
    for place, index in enumerate(order):
        one = outlines[index]
        near = order[firsts[place] : place]
        near = near[kept[near] & (np.abs(boxes[near] - boxes[index]) < REPEAT_MM).all(1)]
        if any(runs_along(one, outlines[i]) and runs_along(outlines[i], one) for i in near):
            kept[index] = False
    return list(compress(outlines, kept))


def runs_along(one: Floats, other: Floats) -> bool:
    edges = np.roll(other, -1, 0) - other
    lengths = np.maximum((edges**2).sum(1), 1e-12)
    for point in one[:: len(one) // 32 + 1]:
        shares = np.clip(((point - other) * edges).sum(1) / lengths, 0, 1)
        if np.linalg.norm(other + shares[:, None] * edges - point, axis=1).min() > REPEAT_MM:
            return False
    return True
