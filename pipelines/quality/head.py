"""A scan and what the bundled models found in it: where organs can lie."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from pipelines.imaging.geometry import (
    Bools,
    Floats,
    centroid,
    to_index,
    volume_cm3,
)
from pipelines.quality.organs import Zone

TISSUE_HU = -500
SIDE_SLACK_MM, SIDE_SLACK_PER_MM = 3, 0.08


@dataclass(frozen=True, eq=False)
class Head:
    ct: sitk.Image
    midpoint: Floats
    landmarks: Mapping[str, sitk.Image]

    def landmark(self, name: str) -> sitk.Image | None:
        mask = self.landmarks.get(name)
        return mask if mask is not None and volume_cm3(mask) else None

    @cached_property
    def body(self) -> sitk.Image | None:
        return self.landmark("External")

    @cached_property
    def leftward(self) -> Floats:
        """The unit vector to the patient's left, in a head that may be turned or tilted."""
        left, right = self.landmark("Parotid_L"), self.landmark("Parotid_R")
        if left is None or right is None:
            return np.array([1.0, 0, 0])
        across = centroid(left) - centroid(right)
        return np.asarray(across / max(float(np.linalg.norm(across)), 1e-6))

    def is_across(self, name: str, points: Floats) -> Bools:
        """Which points lie clearly on the other side than the name says."""
        sign = {"_L": 1, "_R": -1}.get(name[-2:], 0)
        offsets = points - self.midpoint
        slack = SIDE_SLACK_MM + SIDE_SLACK_PER_MM * np.linalg.norm(offsets, axis=1)
        return np.asarray(sign * (offsets @ self.leftward) < -slack)

    def is_in_zone(self, zone: Zone | None, points: Floats) -> Bools:
        if zone is None:
            return np.ones(len(points), bool)
        low, high = np.transpose(zone) + self.midpoint
        return np.asarray(((points >= low) & (points <= high)).all(1))

    def shows(self, zone: Zone | None) -> bool:
        """Whether the scan covers the zone's middle."""
        if zone is None:
            return False
        index = to_index(self.ct, np.mean(zone, 1) + self.midpoint)
        return bool(((index >= 0) & (index < self.ct.GetSize())).all())
