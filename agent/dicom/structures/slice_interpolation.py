"""Fill in the slices that were skipped when a structure was drawn, by the shapes on either side."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from pipelines.imaging.geometry import Bools, Floats

WIDEST_STEP_MM = 20.5
USUAL_STEP_MM = 10.5
FORGOTTEN_MM = 6.5  # so much may be missing from an organ that is otherwise drawn on every slice


def skips(steps: Floats, thickness: float, is_one_piece: bool) -> Bools:
    """Which steps between drawn planes pass over slices, as against leading to another part.

    Skipping is a habit, so it shows in neighbouring steps or in a good share of them.
    """
    gaps = steps > 1.25 * thickness
    habit = np.convolve(gaps, [1, 0, 1])[1:-1] > 0
    habit |= gaps.all() or gaps.sum() >= max(2, len(gaps) / 3)
    widest = np.clip(3 * np.median(steps), USUAL_STEP_MM, WIDEST_STEP_MM)
    forgotten = is_one_piece & (steps - thickness <= max(FORGOTTEN_MM, 1.25 * thickness))
    return np.asarray(gaps & ((habit & (steps <= widest)) | forgotten))


def between(
    heights: Floats,
    thickness: float,
    is_one_piece: bool,
    pair_at: Callable[[int], tuple[Bools, Bools]],
    pixel_mm: Floats,
) -> Iterator[tuple[int, float, list[Bools]]]:
    """For each gap: the plane below it, its width, and its slices; none if it is left open."""
    steps = np.diff(heights)
    for index, is_skip in enumerate(skips(steps, thickness, is_one_piece) if len(steps) else ()):
        if steps[index] > 1.25 * thickness:
            count = int(np.ceil(steps[index] / thickness - 1.05))
            planes = blend(*pair_at(index), count, pixel_mm) if is_skip else []
            yield index, float(steps[index] - thickness), planes


def blend(below: Bools, above: Bools, count: int, pixel_mm: Floats) -> list[Bools]:
    """Interpolate the distance to the border. An island with nothing opposite it ends there."""
    from scipy import ndimage  # it is slow to import

    if not (shared := below & above).any():
        return []
    (box,) = ndimage.find_objects((below | above).astype(np.uint8))

    def depth(plane: Bools) -> Floats:
        islands, _ = ndimage.label(plane[box], np.ones((3, 3)))
        inside = np.pad(np.isin(islands, islands[shared[box]]), 1)
        inward, outward = (
            ndimage.distance_transform_edt(each, pixel_mm[::-1]) for each in (inside, ~inside)
        )
        return np.asarray(inward - outward)[1:-1, 1:-1]

    low, high = depth(below), depth(above)
    # Many pixels lie exactly midway. Half of them go to each side, so that no volume is lost.
    ties = np.where(np.indices(low.shape).sum(0) % 2, 1e-3, -1e-3) * pixel_mm.min()
    planes = [np.zeros_like(below) for _ in range(count)]
    for number, plane in enumerate(planes, 1):
        plane[box] = low + (high - low) * number / (count + 1) > ties
    return planes
