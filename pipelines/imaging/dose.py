"""Dose in space, and its histogram over a structure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from pipelines.imaging.geometry import Bools, Floats, cuboid

BINS = 4096
# Multiples of these fill a cube more evenly than chance does, and alike in every run.
STRIDES = 1.2207440846057595 ** -np.arange(1, 4)
CORNERS = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
NODES_AT_ONCE = 2**18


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
        """As (plane, row, column) for each point, along the first axis."""
        across, down, up = self.axes @ (points - self.origin).T
        heights = np.pad(self.heights, 1, "reflect", reflect_type="odd")
        plane = np.interp(up, heights, np.arange(-1, len(heights) - 1))
        return np.array([plane, down / self.pixel_mm[1], across / self.pixel_mm[0]])

    def at(self, points: Floats) -> Floats:
        """Trilinear. The outermost voxels reach half a step further; beyond them it is NaN."""
        from scipy import ndimage  # it is slow to import

        indices, size = self.indices(points), np.array(self.gy.shape)[:, None]
        gy = ndimage.map_coordinates(self.gy, indices, float, order=1, mode="nearest")
        return np.where((np.abs(indices - (size - 1) / 2) <= size / 2 + 1e-3).all(0), gy, np.nan)

    def nodes(self, around: Floats, low: float, high: float) -> Iterator[Floats]:
        """The voxels' centres in the box around some points, whose dose is outside a range."""
        indices = self.indices(around)
        first = np.maximum(np.ceil(indices.min(1)), 0).astype(int)
        part = self.gy[tuple(map(slice, first, np.floor(indices.max(1)).astype(int) + 1))]
        found = np.flatnonzero((part < low) | (part > high))
        for start in range(0, len(found), NODES_AT_ONCE):
            within = np.unravel_index(found[start : start + NODES_AT_ONCE], part.shape)
            plane, row, column = np.array(within) + first[:, None]
            steps = column * self.pixel_mm[0], row * self.pixel_mm[1], self.heights[plane]
            yield self.origin + np.array(steps).T @ self.axes


def as_image(grids: Sequence[Grid]) -> sitk.Image:
    """Their sum on the first one's pixels, with its planes evenly spaced."""
    first, span = grids[0], float(np.ptp(grids[0].heights))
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

    def place(self, cells: Floats) -> Floats:
        """From (column, row, share of its thickness) to the patient."""
        steps = cells * [*self.pixel_mm, self.below + self.above] - [0, 0, self.below]
        return np.asarray(self.origin + steps @ self.axes)

    def samples(self, pitch_mm: float, first: int) -> tuple[Floats, float]:
        """Points about so far apart, and the cubic millimetres that each stands for."""
        voxel = float(self.pixel_mm.prod() * (self.below + self.above))
        count = max(round(voxel / pitch_mm**3), 1)
        rows, columns = np.repeat(np.nonzero(self.pixels), count, 1)
        numbers = np.arange(len(rows))
        cells = np.array([columns, rows, (numbers % count + (numbers + first) * STRIDES[0] % 1)]).T
        cells[:, 2] /= count
        if self.rim is None:
            cells[:, :2] += np.outer(numbers + first, STRIDES[1:]) % 1 - 0.5
        return self.place(cells), voxel / count

    def edges(self) -> Floats:
        if self.rim is None:
            return np.zeros((0, 3))
        return np.concatenate([self.rim + self.axes[2] * mm for mm in (-self.below, self.above)])

    def box(self) -> Floats:
        return self.place(cuboid(np.array([-1, -1, 0]), np.array([*self.pixels.shape[::-1], 1])))

    def surely_holds(self, points: Floats) -> Floats:
        """Those within its thickness that have its pixels on every side."""
        across, down, up = self.axes @ (points - self.origin).T
        padded, held = np.pad(self.pixels, 1), (-self.below <= up) & (up <= self.above)
        first = np.floor([down / self.pixel_mm[1], across / self.pixel_mm[0]]).astype(int) + 1
        for corner in CORNERS:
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

    def dose_to(self, share: float) -> float:
        """The least dose in the hottest share of the volume."""
        if not 0 < share < 1:
            return float(self.levels[-1 if share <= 0 else 0])
        return float(np.interp(-share, -self.shares, self.levels))

    def share_with(self, gy: float) -> float:
        return float(np.interp(gy - 1e-4, self.levels, self.shares))  # a plateau at `gy` counts


def measure(
    layers: Sequence[Layer], grids: Sequence[Grid], pitch_mm: float
) -> tuple[float, Histogram | None]:
    """A structure's whole volume in cm3, and its histogram in the sum of some grids."""

    def dose_at(points: Floats) -> Floats:
        gy = np.sum([grid.at(points) for grid in grids], 0)
        return np.asarray(gy[~np.isnan(gy)])

    doses, weights, count, whole = [], [], 0, 0.0
    for layer in layers:
        points, mm3 = layer.samples(pitch_mm, count)
        count, whole = count + len(points), whole + mm3 * len(points) / 1000
        doses.append(dose_at(points).astype(np.float32))
        weights.append(mm3 / 1000)
    if not (inside := float(np.dot([len(each) for each in doses], weights))):
        return whole, None
    low = min(float(each.min(initial=np.inf)) for each in doses)
    high = max(float(each.max(initial=-np.inf)) for each in doses)
    # The extremes lie on the surface or at a voxel's centre, and samples pass both by.
    for layer in layers:
        gy = dose_at(layer.edges())
        low, high = gy.min(initial=low), gy.max(initial=high)
    for layer in layers:
        for nodes in grids[0].nodes(layer.box(), low, high):
            gy = dose_at(layer.surely_holds(nodes))
            low, high = gy.min(initial=low), gy.max(initial=high)
    volumes, total, width = np.zeros(BINS), 0.0, max(high - low, 1e-6) / BINS
    for each, weight in zip(doses, weights, strict=True):
        bins = np.clip(((each - low) / width).astype(int), 0, BINS - 1)
        volumes += weight * np.bincount(bins, minlength=BINS)
        total += weight * float(each.sum(dtype=float))
    shares = np.append(np.cumsum(volumes[::-1])[::-1], 0) / inside
    return whole, Histogram(inside, total / inside, low + width * np.arange(BINS + 1), shares)
