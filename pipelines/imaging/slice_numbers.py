"""Name a place along a scan by its slice, for the console's viewer and for every message.

Axial slices count from 1 at the feet, however the patient lay and the scanner numbered them.
Sagittal ones count from the patient's right, and coronal ones from the front.
"""

from __future__ import annotations

import json

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from pipelines.imaging.geometry import Floats, index_to_patient, transform

PLACES_KEY = "contourd slice places"


class SliceNumbers:
    """The `heights` are the slices' distances along their unit `normal`, in any order."""

    def __init__(self, normal: Floats, heights: ArrayLike) -> None:
        self.axis = int(np.abs(normal).argmax())
        sign = np.sign(normal[self.axis])
        self.normal = sign * normal
        self.heights = np.sort(sign * np.asarray(heights))

    @classmethod
    def of(cls, scan: sitk.Image, places: ArrayLike | None = None) -> SliceNumbers:
        """Unevenly spaced slices lie at some `places` among the image's planes."""
        if places is None and scan.HasMetaDataKey(PLACES_KEY):
            places = json.loads(scan.GetMetaData(PLACES_KEY))
        if places is None:
            places = np.arange(scan.GetDepth())
        affine = index_to_patient(scan)
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        normal /= np.linalg.norm(normal)
        corners = transform(affine, np.asarray(places, float)[:, None] * (0, 0, 1))
        return cls(normal, corners @ normal)

    def __len__(self) -> int:
        return len(self.heights)

    def number_at(self, point: Floats) -> int:
        return int(np.abs(self.heights - point @ self.normal).argmin()) + 1

    def position_at(self, point: Floats) -> str:
        """A planning system has its own slice numbers, but it shows this coordinate."""
        to_slice = self.heights[self.number_at(point) - 1] - point @ self.normal
        return f"{round((point + to_slice * self.normal)[self.axis], 1):zg}"

    def name(self, point: Floats) -> str:
        """As in "slice 12 (z = 90 mm)"."""
        return f"slice {self.number_at(point)} ({'xyz'[self.axis]} = {self.position_at(point)} mm)"

    def between(self, one: Floats, other: Floats) -> str:
        """As in "between slices 12 and 15 (z = 90 and 99 mm)"."""
        first, last = sorted((one, other), key=self.number_at)
        numbers = f"{self.number_at(first)} and {self.number_at(last)}"
        positions = f"{self.position_at(first)} and {self.position_at(last)}"
        return f"between slices {numbers} ({'xyz'[self.axis]} = {positions} mm)"

    def widest_gap_in(self, mask: sitk.Image) -> str | None:
        """Where a mask on the scan's grid, or on a crop of it, passes over the most slices."""
        array = sitk.GetArrayViewFromImage(mask)
        drawn = np.flatnonzero(array.max((1, 2)))
        steps = np.diff(drawn)
        if not (steps > 1).any():
            return None
        planes = drawn[steps.argmax() :][:2]
        edges = [(*np.argwhere(array[plane]).mean(0)[::-1], plane) for plane in planes]
        return self.between(*transform(index_to_patient(mask), edges))


def note_places(scan: sitk.Image, places: Floats) -> None:
    """Let a pipeline count the slices of a scan whose planes are finer than they are."""
    scan.SetMetaData(PLACES_KEY, json.dumps(places.tolist()))
