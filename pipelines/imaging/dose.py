"""Dose in space, and its histogram over a structure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike, NDArray

from pipelines.imaging.geometry import Bools, Floats, cuboid

BINS = 4096
# Multiples of these fill a cube more evenly than chance does, and alike in every run.
STRIDES = 1.2207440846057595 ** -np.arange(1, 4)
CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T
AT_ONCE = 8192  # points, whose work then stays in the cache


@dataclass(frozen=True, eq=False)
class Grid:
    """Gray at (plane, row, column). `axes` and `pixel_mm` begin with the columns' direction.

    The planes lie at ascending `heights` above the `origin`, which need not be evenly spaced.
    """

    gy: NDArray[np.float32]
    origin: Floats
    axes: Floats
    pixel_mm: Floats
    heights: Floats

    @property
    def finest_mm(self) -> float:
        return float(min(*self.pixel_mm, np.median(np.diff(self.heights))))

    def is_like(self, other: Grid) -> bool:
        return self.gy.shape == other.gy.shape and all(
            np.allclose(getattr(self, key), getattr(other, key), 0, 1e-4)
            for key in ("origin", "axes", "pixel_mm", "heights")
        )

    def indices(self, points: Floats) -> Floats:
        """Of shape (3, points), as (plane, row, column). The points have a row each."""
        found = self.axes[::-1] @ points.T
        found -= (self.axes[::-1] @ self.origin)[:, None]
        found[1:] /= self.pixel_mm[::-1, None]
        found[0] = np.interp(found[0], self.reach, np.arange(-1, len(self.heights) + 1))
        return np.asarray(found)

    @cached_property
    def reach(self) -> Floats:
        return np.pad(self.heights, 1, "reflect", reflect_type="odd")

    def at(self, points: Floats) -> NDArray[np.float32]:
        """Trilinear. The outermost voxels reach half a step further; beyond them it is NaN."""
        gy = np.empty(len(points), np.float32)
        for start in range(0, len(points), AT_ONCE):
            part = slice(start, start + AT_ONCE)
            gy[part] = trilinear(self.gy, self.indices(points[part]).astype(np.float32))
        return gy

    def peaks(self, around: Floats, low: float, high: float) -> Floats:
        """The centres of the peaks above `high` and pits below `low`, in the box of some points."""
        indices = self.indices(around)
        last = np.array(self.gy.shape)[:, None] - 1
        first = np.maximum(np.ceil(indices.min(1)), 0).astype(int)
        stop = np.maximum(np.floor(indices.max(1)) + 1, 0).astype(int)
        part = self.gy[tuple(map(slice, first, stop))]
        beyond = np.flatnonzero((part < low) | (part > high))
        found = np.array(np.unravel_index(beyond, part.shape)) + first[:, None]
        for step in (*np.eye(3, dtype=int), *-np.eye(3, dtype=int)):
            own, beside = self.gy[*found], self.gy[*np.clip(found + step[:, None], 0, last)]
            found = found[:, np.where(own > high, own >= beside, own <= beside)]
        steps = found[2] * self.pixel_mm[0], found[1] * self.pixel_mm[1], self.heights[found[0]]
        return np.asarray(self.origin + np.array(steps).T @ self.axes)


def trilinear(values: NDArray[np.float32], at: NDArray[np.float32]) -> NDArray[np.float32]:
    """Faster than SciPy's, which is also slow to import."""
    last = np.array(values.shape, np.float32)[:, None] - 1
    within = np.clip(at, 0, last)
    lower = np.minimum(np.floor(within), np.maximum(last - 1, 0))
    strides = np.array([values[0].size, values.shape[2], 1])
    offsets = CORNERS @ (strides * (last[:, 0] > 0))
    first = (strides.astype(float) @ lower.astype(float)).astype(np.intp)
    corners = values.ravel().take(first + offsets[:, None], mode="clip")
    for share in within - lower:
        near, far = corners.reshape(2, -1, len(share))
        corners = near + (far - near) * share
    return np.where(np.abs(at - within).max(0) <= 0.501, corners[0], np.float32(np.nan))


def as_image(grids: Sequence[Grid]) -> sitk.Image:
    """Their sum on the first one's pixels, with its planes evenly spaced."""
    first = grids[0]
    span = float(np.ptp(first.heights))
    count = round(span / max(np.diff(first.heights).min(), first.finest_mm / 4))
    pixels = np.indices(first.gy.shape[1:]).reshape(2, -1).T[:, ::-1] * first.pixel_mm
    lowest = first.origin + first.heights[0] * first.axes[2]
    points = lowest + pixels @ first.axes[:2]
    planes = [
        np.nansum([grid.at(points + up * first.axes[2]) for grid in grids], 0, np.float32)
        for up in np.linspace(0, span, count + 1)
    ]
    image = sitk.GetImageFromArray(np.reshape(planes, (-1, *first.gy.shape[1:])))
    image.SetOrigin(lowest.tolist())
    image.SetSpacing([*first.pixel_mm.tolist(), span / count])
    image.SetDirection(first.axes.T.ravel().tolist())
    return image


@dataclass(frozen=True, eq=False)
class Layer:
    """A plane of a structure, as pixels that reach `below` and `above` it.

    One that was filled from outlines has their points as its `rim`. Its pixels then stand for
    their centres alone, and otherwise for their whole squares.
    """

    pixels: Bools
    origin: Floats
    axes: Floats
    pixel_mm: Floats
    below: float
    above: float
    rim: Floats | None = None

    def samples(self, pitch_mm: float, first: int) -> tuple[Floats, float]:
        """Points about so far apart, and the cubic millimetres that each stands for."""
        size = np.array([*self.pixel_mm, self.below + self.above])
        count = max(round(size.prod() / pitch_mm**3), 1)
        rows, columns = np.divmod(np.flatnonzero(self.pixels).repeat(count), self.pixels.shape[1])
        turns = np.arange(first, first + len(rows)) * STRIDES[: 3 if self.rim is None else 1, None]
        turns -= np.floor(turns)
        cells = np.array([columns, rows, turns[0]])
        if self.rim is None:
            cells[:2] += turns[1:] - 0.5
        points = (self.axes.T * size) @ cells
        points += (self.origin - self.below * self.axes[2])[:, None]
        return points.T, float(size.prod()) / count

    def edges(self) -> Floats:
        if self.rim is None:
            return np.zeros((0, 3))
        return np.concatenate([self.rim + self.axes[2] * mm for mm in (-self.below, self.above)])

    def corners(self) -> Floats:
        beyond = self.pixel_mm * self.pixels.shape[::-1]
        box = cuboid(np.array([*-self.pixel_mm, -self.below]), np.array([*beyond, self.above]))
        return np.asarray(self.origin + box @ self.axes)

    def surely_holds(self, points: Floats) -> Floats:
        """The points that lie within the layer's thickness, with its pixels on every side."""
        up = (points - self.origin) @ self.axes[2]
        points = points[(-self.below <= up) & (up <= self.above)]
        if not len(points):
            return np.zeros((0, 3))
        across, down = self.axes[:2] @ (points - self.origin).T
        padded = np.pad(self.pixels, 1)
        held = np.ones(len(points), bool)
        first = np.floor([down / self.pixel_mm[1], across / self.pixel_mm[0]]).astype(int) + 1
        for corner in CORNERS[:4, 1:]:
            at = np.clip(first + corner[:, None], 0, np.array(padded.shape)[:, None] - 1)
            held &= padded[tuple(at)]
        return np.asarray(points[held])


@dataclass(frozen=True, eq=False)
class Histogram:
    """Of the `cm3` of a structure that lie within the grid. `shares` get at least `levels` Gy."""

    cm3: float
    mean: float
    levels: Floats
    shares: Floats

    def dose_to(self, shares: ArrayLike) -> Floats:
        """The least dose in the hottest share of the volume."""
        found = np.interp(np.negative(shares), -self.shares, self.levels)
        found = np.where(np.greater(shares, 0), found, self.levels[-1])
        return np.where(np.less(shares, 1), found, self.levels[0])

    def share_with(self, gy: float) -> float:
        return float(np.interp(gy - 1e-4, self.levels, self.shares))  # a plateau at `gy` counts


def measure(
    layers: Sequence[Layer], grids: Sequence[Grid], pitch_mm: float
) -> tuple[float, Histogram | None]:
    """A structure's whole volume in cm3, and its histogram in the sum of some grids."""

    def dose_at(points: Floats) -> NDArray[np.float32]:
        return reduce(np.add, (grid.at(points) for grid in grids))

    points, mm3, counts = [], [], list[int]()
    for layer in layers:
        found, each = layer.samples(pitch_mm, sum(counts))
        points.append(found.T)
        mm3.append(each)
        counts.append(len(found))
    gy = dose_at(np.concatenate(points, 1).T)
    cm3 = np.repeat(mm3, counts) / 1000
    whole = float(cm3.sum())
    inside = ~np.isnan(gy)
    if not inside.any():
        return whole, None
    if not inside.all():
        gy, cm3 = gy[inside], cm3[inside]
    # The extremes lie on the surface or at a voxel's centre, and samples pass both by.
    seen = np.append(
        dose_at(np.concatenate([each.edges() for each in layers])), (gy.min(), gy.max())
    )
    around = np.concatenate([layer.corners() for layer in layers])
    peaks = grids[0].peaks(around, np.nanmin(seen), np.nanmax(seen))
    if len(peaks):
        held = np.concatenate([layer.surely_holds(peaks) for layer in layers])
        seen = np.append(seen, dose_at(held))
    low, high = float(np.nanmin(seen)), float(np.nanmax(seen))
    width = max(high - low, 1e-6) / BINS
    counted = np.bincount(np.clip((gy - low) / width, 0, BINS - 1).astype(np.intp), cm3, BINS)
    above = np.append(np.cumsum(counted[::-1])[::-1], 0)
    levels = low + width * np.arange(BINS + 1)
    return whole, Histogram(above[0], float(cm3 @ gy / above[0]), levels, above / above[0])
