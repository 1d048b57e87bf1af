"""A structure as rings on a scan's slices. No mask of it is kept, so a long one costs little."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from agent.console.viewing.stored_scan import StoredScan
from agent.dicom.write.read_back import points_in
from agent.dicom.write.smoothing import smooth_outlines
from pipelines.imaging.geometry import Bools, Floats, index_to_patient, transform

SAMPLED_SLICES = 7


@dataclass(frozen=True, eq=False)
class Shape:
    """`rings_on` gives those of one of its `slices`, in that slice's (column, row) pixels."""

    slices: Sequence[int]
    rings_on: Callable[[int], Sequence[Floats]]

    @classmethod
    def of_contours(cls, contours: Mapping[int, list[memoryview]], scan: StoredScan) -> Shape:
        to_pixels = np.linalg.inv(index_to_patient(scan.voxel))

        def rings_on(index: int) -> list[Floats]:
            return [transform(to_pixels, points_in(each))[:, :2] for each in contours[index]]

        return cls(sorted(contours), rings_on)

    @classmethod
    def of_mask(cls, mask: sitk.Image, scan: StoredScan) -> Shape:
        """The mask lies on the scan's grid, or on a crop of it. It is drawn as a result is."""
        sections = scan.stack.sections_of(mask)
        outlines = smooth_outlines([each.pixels for each in sections])
        rings = {
            section.index: [
                ring + np.array([side.start for side in section.window[::-1]]) for ring in outline
            ]
            for section, outline in zip(sections, outlines, strict=True)
        }
        return cls(sorted(rings), rings.__getitem__)

    @cached_property
    def samples(self) -> dict[int, Floats]:
        """The points on some of its slices, which tell well enough where it lies."""
        chosen = np.linspace(0, len(self.slices) - 1, SAMPLED_SLICES).round().astype(int)
        return {i: np.concatenate(self.rings_on(i)) for i in {self.slices[n] for n in chosen}}

    @cached_property
    def edges(self) -> tuple[NDArray[Any], Floats, Floats]:
        """The slice, start and end of each edge of its rings."""
        rings = [(i, r.astype(np.float32)) for i in self.slices for r in self.rings_on(i)]
        return (
            np.concatenate([np.full(len(ring), index, np.int16) for index, ring in rings]),
            np.concatenate([ring for _, ring in rings]),
            np.concatenate([np.roll(ring, -1, 0) for _, ring in rings]),
        )

    def crossed(self, along: int, lines: NDArray[np.int_], slides: Floats, width: int) -> Bools:
        """What it covers of one column (0) or row (1) of each slice, as (slice, pixel).

        `lines` says which that is in each slice, and `slides` how far its pixels are moved along.
        """
        slices, starts, ends = self.edges
        line = lines.astype(np.float32)[slices]
        met = (starts[:, along] <= line) != (ends[:, along] <= line)
        steps = ends[met] - starts[met]
        slices = slices[met]
        line = line[met]
        starts = starts[met]
        at = (
            starts[:, 1 - along] + (line - starts[:, along]) / steps[:, along] * steps[:, 1 - along]
        )
        crossings = np.zeros((len(lines), width + 1), np.uint8)
        pixels = np.ceil(at + slides[slices]).clip(0, width).astype(int)
        np.bitwise_xor.at(crossings, (slices, pixels), 1)
        return np.asarray(np.bitwise_xor.accumulate(crossings, axis=1)[:, :-1] > 0)
