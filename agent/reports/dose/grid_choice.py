"""Of the exports of one plan's dose, the one in which to measure a structure."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from agent.archive.tables.dvh_types import STRAY_PERCENT
from agent.dicom.dose.roi_sampling import Solid
from pipelines.imaging.dose import Grid, Histogram, measure

Grids = Sequence[Grid]  # they add up to one export of a dose
SAME_SHARE, SAME_GY = 0.03, 0.3  # between two mean doses
SAME_SCALE = 0.1  # between two grids, where they overlap
POINTS_ACROSS = 16


def measure_in_best(
    solid: Solid, exports: Sequence[Grids]
) -> tuple[float, Histogram | None, list[str]]:
    """In the first that covers it: its volume, its histogram, and a note if another disagrees."""
    cm3, best = measure(solid.layers, exports[0], solid.pitch_mm)

    def covers(histogram: Histogram | None) -> bool:
        return histogram is not None and histogram.cm3 > cm3 * (1 - STRAY_PERCENT / 100)

    notes = []
    for grids in exports[1:]:
        _, other = measure(solid.layers, grids, solid.pitch_mm)
        if other is None or not covers(other):
            continue
        if best is not None and covers(best):
            if not math.isclose(best.mean, other.mean, rel_tol=SAME_SHARE, abs_tol=SAME_GY):
                notes.append(f"Another dose of the same plan gives it {other.mean:.1f} Gy.")
        elif agree(exports[0], grids):
            best = other
        else:
            notes.append("Another dose of the same plan covers it, but the two disagree.")
    return cm3, best, notes


def agree(first: Grids, second: Grids) -> bool:
    """Where they overlap, if they do."""
    grid = second[0]
    last = np.array(grid.gy.shape) - 1
    steps = np.indices((POINTS_ACROSS,) * 3).reshape(3, -1).T / (POINTS_ACROSS - 1)
    planes, rows, columns = np.rint(steps * last).astype(int).T
    offsets = columns * grid.pixel_mm[0], rows * grid.pixel_mm[1], grid.heights[planes]
    points = grid.origin + np.array(offsets).T @ grid.axes
    one, other = (np.sum([g.at(points) for g in grids], axis=0) for grids in (first, second))
    shared = ~np.isnan(one + other)
    return math.isclose(one[shared].sum(), other[shared].sum(), rel_tol=SAME_SCALE)
