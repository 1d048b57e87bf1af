"""A scan in memory, for the planes that cross its slices. A large one is thinned to fit."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from agent.common.threads import run_ahead
from agent.dicom.decoder import AT_ONCE
from pipelines.imaging.geometry import Floats

MOST_VOXELS = 80_000_000  # 300 slices of 512 x 512
SLICES_AT_A_TIME = 32
LEVELS = np.iinfo(np.int16)


class Reformats:
    """Slices are read on request, from `first` outwards, so reading stops when nobody looks."""

    def __init__(
        self, size: Sequence[int], mm: Floats, first: int, read: Callable[[int], Floats]
    ) -> None:
        self.size = np.array(size)
        self.read = read
        self.lock = threading.Lock()
        self.steps = np.ones(3, int)
        counts = self.size
        while counts.prod() > MOST_VOXELS:
            self.steps[(self.steps * mm).argmin()] += 1
            counts = np.ceil(self.size / self.steps).astype(int)
        self.values = np.zeros(counts[::-1], np.int16)
        self.unread = sorted(range(counts[2]), key=lambda n: abs(n * self.steps[2] - first))

    def read_more(self) -> float:
        """Returns the fraction that is read. A plane that is taken afterwards has at least that."""
        with self.lock:
            numbers = self.unread[:SLICES_AT_A_TIME]
            slices = run_ahead(self.thinned, numbers, AT_ONCE)
            for number, values in zip(numbers, slices, strict=True):
                self.values[number] = values
                self.unread.remove(number)
            return 1 - len(self.unread) / len(self.values)

    def thinned(self, number: int) -> Floats:
        kept = self.read(number * int(self.steps[2]))[:: self.steps[1], :: self.steps[0]]
        return kept.clip(LEVELS.min, LEVELS.max).round()

    @property
    def is_coarse(self) -> bool:
        return bool(self.steps.max() > 1)

    def nearest(self, axis: int, indices: NDArray[np.int_] | int) -> NDArray[np.int_]:
        kept = (indices + (self.steps[axis] - 1) // 2) // self.steps[axis]
        return np.asarray(np.minimum(kept, self.values.shape[2 - axis] - 1))

    def at(self, indices: Floats) -> Floats:
        """The values between voxels, at (count, 3) indices of column, row and slice."""
        from scipy import ndimage  # slow to import

        kept = (indices / self.steps).T[::-1]
        return np.asarray(ndimage.map_coordinates(self.values, kept, np.float32, 1, "nearest"))

    def plane(self, along: int, index: int) -> NDArray[np.int16]:
        """A column (0) or row (1) of every slice. Those that are yet to be read are black."""
        with self.lock:
            plane = self.values.take(self.nearest(along, index), 2 - along)
            plane[self.unread] = LEVELS.min
        rows, columns = (self.nearest(axis, np.arange(self.size[axis])) for axis in (2, 1 - along))
        return np.asarray(plane[rows][:, columns])
