"""Give structures a body without their images: layers of pixels, as fine as their size asks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from agent.common.structure_names import is_one_piece
from agent.dicom.polygons import even_odd, without_repeats, without_retraces
from agent.dicom.structures.rasterise import SAME_PLANE_MM, extent_of
from agent.dicom.structures.rois import FLAT_MM, Roi
from agent.dicom.structures.slice_interpolation import USUAL_STEP_MM, skips
from pipelines.contract import InputError
from pipelines.imaging.dose import Layer
from pipelines.imaging.geometry import Bools, Floats, by_height

SAMPLES, MOST_SAMPLES = 30_000, 4_000_000  # in one structure
MOST_PIXELS_ACROSS = 1024  # which matters for specks that lie far apart
FINEST_MM, RETRACING_MM = 0.05, 0.5
TURN_RADIANS = 0.5536  # so that no row of pixels runs along an outline's straight edge


@dataclass(frozen=True, eq=False)
class Stacked:
    """A structure's outlines or SEG frames, numbered by plane, along the planes' `normal`."""

    roi: Roi
    parts: Sequence[Floats]
    normal: Floats

    @cached_property
    def planes(self) -> dict[float, list[int]]:
        heights = [float(each.mean(0) @ self.normal) for each in self.parts]
        return {heights[plane[0]]: plane for plane in by_height(heights, SAME_PLANE_MM)}

    @cached_property
    def heights(self) -> Floats:
        return np.array(list(self.planes))


@dataclass(frozen=True)
class Solid:
    layers: list[Layer]
    pitch_mm: float
    notes: list[str]


class Solids:
    """A set's structures. Between them they show where the slices lay."""

    def __init__(self, rois: Sequence[Roi]) -> None:
        self.stacks: dict[Roi, Stacked] = {}
        normals: list[Floats] = []
        for roi in sorted(rois, key=lambda roi: -len(roi.planes)):
            parts = without_repeats(roi.outlines) if roi.outlines else roi.planes
            centred = np.concatenate([each - each.mean(0) for each in parts])
            own = np.linalg.eigh(centred.T @ centred).eigenvectors[:, 0]
            for normal in (*normals, own):
                if np.abs(centred @ normal).max() <= FLAT_MM:
                    self.stacks[roi] = Stacked(roi, parts, normal)
                    normals += [own] if normal is own else []
                    break

    def of(self, roi: Roi, coarsest_mm: float) -> Solid:
        """Each plane reaches halfway to the next, and half a slice past the structure's ends."""
        if not (stack := self.stacks.get(roi)):
            raise InputError("Its contours do not lie on parallel planes.")
        others = [
            o.heights for o in self.stacks.values() if o.normal is stack.normal and o != stack
        ]
        stated = roi.slabs[0].thickness_mm if roi.slabs else None
        known = stated or slice_mm(stack.heights, others)
        thickness, steps = known or coarsest_mm, np.diff(stack.heights)
        joined = (steps <= 1.25 * thickness) | are_neighbours(stack.heights, others)
        notes = [] if known else [f"No slice thickness is known, so {thickness:g} mm was taken."]
        if len(steps) and not roi.exact:
            skipped = skips(steps, thickness, is_one_piece(roi.standard)) & ~joined
            if skipped.any():
                notes.append("Slices that were skipped are filled in.")
            joined |= skipped
        reach = np.pad(np.where(joined, steps, thickness), 1, constant_values=thickness) / 2
        if roi.slabs:
            return Solid(*from_frames(stack, reach, coarsest_mm), notes)
        return Solid(*from_outlines(stack, reach, coarsest_mm), notes)


def is_among(heights: Floats, others: Floats) -> Bools:
    found = np.searchsorted(others, [heights - SAME_PLANE_MM, heights + SAME_PLANE_MM])
    return np.asarray(found[1] > found[0])


def slice_mm(heights: Floats, others: Sequence[Floats]) -> float | None:
    """The usual step to or from these planes, since a structure may skip some, or have but one."""
    own, near = np.diff(heights), [np.diff(heights)]
    for other in others:
        shared = is_among(other, heights)
        near.append(np.diff(other)[shared[1:] | shared[:-1]])
    steps = np.concatenate(near)
    if not len(steps):
        steps = np.concatenate([own, *map(np.diff, others)])
    usual = [float(np.quantile(each, 0.5, method="lower")) for each in (own, steps) if len(each)]
    return min((step for step in usual if step <= USUAL_STEP_MM), default=None)


def are_neighbours(heights: Floats, others: Sequence[Floats]) -> Bools:
    """Which steps another structure takes too, and none divides: slices may be uneven."""
    shared, divided = np.zeros((2, len(heights) - 1), bool)
    for other in others:
        found = is_among(heights, other)
        shared |= found[1:] & found[:-1]
        after, before = heights[:-1] + SAME_PLANE_MM, heights[1:] - SAME_PLANE_MM
        divided |= np.searchsorted(other, before) > np.searchsorted(other, after)
    return np.asarray(shared & ~divided & (np.diff(heights) <= USUAL_STEP_MM))


def pitch_for(mm3: float, coarsest_mm: float) -> float:
    wanted = min(np.cbrt(mm3 / SAMPLES), coarsest_mm)
    return float(max(wanted, np.cbrt(mm3 / MOST_SAMPLES), FINEST_MM))


def from_outlines(stack: Stacked, reach: Floats, coarsest_mm: float) -> tuple[list[Layer], float]:
    first = np.cross(stack.normal, np.eye(3)[np.abs(stack.normal).argmin()])
    first /= np.linalg.norm(first)
    across = first * np.cos(TURN_RADIANS) + np.cross(stack.normal, first) * np.sin(TURN_RADIANS)
    axes = np.array([across, np.cross(stack.normal, across), stack.normal])
    planes = [distinct([stack.parts[i] @ axes[:2].T for i in at]) for at in stack.planes.values()]
    areas = [sum(map(area_of, rings)) for rings in planes]
    pitch, layers = pitch_for(float(np.dot(areas, reach[1:] + reach[:-1])), coarsest_mm), []
    for number, (height, rings) in enumerate(zip(stack.heights, planes, strict=True)):
        rim, below, above = np.concatenate(rings), reach[number], reach[number + 1]
        pixel = pitch * min(np.sqrt(pitch / (below + above)), 1)
        pixel = max(pixel, np.ptp(rim, axis=0).max() / MOST_PIXELS_ACROSS)
        # Each plane's pixels are shifted, or a cylinder would repeat one plane's error in all.
        corner = rim.min(0) / pixel - number * np.array([0.7549, 0.5698]) % 1
        width, rows = extent_of(rim / pixel - corner)[1]
        pixels = even_odd([ring / pixel - corner for ring in rings], (rows + 1, width + 1))
        if areas[number]:
            origin = np.array([*corner * pixel, height]) @ axes
            edge = rim @ axes[:2] + height * axes[2]
            layers.append(Layer(pixels, origin, axes, np.full(2, pixel), below, above, edge))
    return layers, pitch


def distinct(rings: list[Floats]) -> list[Floats]:
    """Judged on pixels of one size, so that a thin wall stays hollow however large it is."""
    if len(rings) == 1:
        return rings
    corner, size = extent_of(np.concatenate(rings) / RETRACING_MM)
    kept = without_retraces([ring / RETRACING_MM - corner for ring in rings], size[::-1])
    return [(ring + corner) * RETRACING_MM for ring in kept]


def area_of(ring: Floats) -> float:
    x, y = (ring - ring[0]).T
    return float(abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2)


def from_frames(stack: Stacked, reach: Floats, coarsest_mm: float) -> tuple[list[Layer], float]:
    layers = []
    for number, plane in enumerate(stack.planes.values()):
        for slab in (stack.roi.slabs[index] for index in plane):
            axes = np.array([*slab.plane.axes[:2], stack.normal])
            place = slab.plane.position, axes, slab.plane.pixel_mm
            layers.append(Layer(slab.pixels, *place, reach[number], reach[number + 1]))
    mm3 = sum(e.pixels.sum() * e.pixel_mm.prod() * (e.below + e.above) for e in layers)
    return layers, pitch_for(mm3, coarsest_mm)
