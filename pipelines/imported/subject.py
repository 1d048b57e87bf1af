"""A scan, made ready once for all the imported models that run on it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from pipelines.imaging.geometry import Bools, Box, box_of, cuboid, overlap, voxels
from pipelines.imported.boxes import whole
from pipelines.quality.head import TISSUE_HU, Head
from pipelines.quality.organs import Zone

BEYOND_MM = 5  # so that an organ that outgrows its zone is seen to


class Turned:
    """The scan and its body, with their axes as a network wants them."""

    def __init__(self, head: Head, axes: str, crops_zeros: bool) -> None:
        self.head = head
        self.image = sitk.DICOMOrient(head.ct, axes[::-1])
        if crops_zeros and (box := box_of(self.image != 0)):
            self.image = self.image[box]
        self.hu = sitk.GetArrayViewFromImage(self.image)

    @cached_property
    def body(self) -> Bools:
        if self.head.body is None:
            return np.asarray(self.hu > TISSUE_HU)
        nearest = sitk.sitkNearestNeighbor
        return voxels(sitk.Resample(self.head.body, self.image, interpolator=nearest))

    def box_around(self, zone: Zone | None) -> Box:
        """It is empty if the scan shows none of the zone. With no zone it is the whole scan."""
        if zone is None:
            return whole(self.hu.shape)
        low, high = np.transpose(zone) + self.head.midpoint
        box = overlap(self.image, cuboid(low - BEYOND_MM, high + BEYOND_MM))
        return box[::-1] if box else whole((0, 0, 0))

    def to_search(self, zones: Iterable[Zone | None]) -> Bools:
        """The body's voxels in some zones."""
        wanted = np.zeros_like(self.body)
        for box in map(self.box_around, set(zones)):
            wanted[box] = self.body[box]
        return wanted


class Subject:
    def __init__(self, head: Head) -> None:
        self.head = head
        self.turnings: dict[tuple[str, bool], Turned] = {}

    def turned(self, axes: str, crops_zeros: bool) -> Turned:
        if (axes, crops_zeros) not in self.turnings:
            self.turnings[axes, crops_zeros] = Turned(self.head, axes, crops_zeros)
        return self.turnings[axes, crops_zeros]
