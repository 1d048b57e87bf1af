"""A scan in the archive, read a slice at a time. Each file is checked as it is read."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from agent.archive.integrity import Stored, stamp_of, unchanged
from agent.dicom.files import Header, read, read_header
from agent.dicom.frame_pixels import values_of
from agent.dicom.frames import Frame, frames_of
from agent.dicom.images.stacks import Stack
from agent.dicom.images.uneven_spacing import Lattice
from pipelines.imaging.geometry import Floats, at_corner, box_around, to_index


class StoredScan:
    """`images` are its slices in order, each a file and perhaps a frame's number in it.

    Its `stack` is good for geometry alone, which rests on the two ends.
    """

    def __init__(
        self, images: Sequence[tuple[Stored, int | None]], lattice: Lattice | None
    ) -> None:
        self.images = images
        self.lock = threading.Lock()
        self.checked: dict[Stored, tuple[object, list[Frame]]] = {}
        self.stack = Stack((self.frame(0),) * (len(images) - 1) + (self.frame(-1),), lattice)
        self.voxel = self.stack.place(sitk.Image([1] * 3, sitk.sitkUInt8))
        slices = np.arange(len(images))
        self.slice_at = lattice.spread(slices) if lattice else slices  # for each plane

    def frame(self, index: int) -> Frame:
        """A file of many frames is hashed once, and again whenever it has been touched."""
        file, number = self.images[index]
        if not number:
            return Frame(Header(file.path, read(file.content())))
        with self.lock:
            stamp = stamp_of(file.path)
            if file not in self.checked or self.checked[file][0] != stamp:
                self.checked[file] = stamp, frames_of(read_header(file.sound_path()))
            return self.checked[file][1][number - 1]

    def values(self, index: int) -> Floats:
        with unchanged([self.images[index][0]]):
            return values_of(self.frame(index))

    def grid_around(self, points: Floats) -> sitk.Image:
        """Every plane of its grid, but only the rows and columns that some points span."""
        stack = self.stack
        box = box_around(to_index(self.voxel, points)[:, :2], stack.first.size, 1)
        columns, rows = box or (slice(0, 1),) * 2
        blank = np.zeros((stack.depth, rows.stop - rows.start, columns.stop - columns.start), bool)
        grid = at_corner(blank, self.voxel, (columns.start, rows.start, 0))
        return stack.lattice.mark(grid) if stack.lattice else grid
