"""A scan and its masks, cut along the scan's own axes and shown as a radiologist expects."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from PIL import Image

from agent.dicom.volumes import crop_onto
from pipelines.imaging.geometry import Bools, corner_in, volume_cm3, voxels

PLANES = ("sagittal", "coronal", "axial")
SIDES = ("RL", "AP", "IS")  # where each of the patient's axes comes from, and goes to


@dataclass(frozen=True)
class Patch:
    """A mask, cropped. `corner` is its first (column, row, slice) in the scan."""

    inside: Bools
    corner: NDArray[np.int_]


def across_and_down(axis: int) -> tuple[int, int]:
    across, down = (other for other in range(3) if other != axis)
    return across, down


class Slices:
    """Axes run, as nearly as the scan's do, to the patient's left, back and head."""

    def __init__(self, image: sitk.Image, masks: Mapping[str, sitk.Image]) -> None:
        self.image, self.patches = sitk.DICOMOrient(image, "LPS"), {}
        self.size, self.spacing = self.image.GetSize(), np.array(self.image.GetSpacing())
        for name, mask in masks.items():
            if volume_cm3(crop := crop_onto(mask, self.image)):
                self.patches[name] = Patch(voxels(crop), corner_in(self.image, crop))

    def extent_of(self, names: list[str]) -> NDArray[np.int_]:
        """The first index that some of its masks use along each axis, and the last."""
        patches = [self.patches[name] for name in names]
        ends = [p.corner + (p.inside.shape[::-1]) - 1 for p in patches]
        return np.array([np.min([p.corner for p in patches], 0), np.max(ends, 0)])

    def marks(self, axis: int) -> str:
        """The patient's sides at the picture's left, right, top and bottom."""
        directions, marks = np.reshape(self.image.GetDirection(), (3, 3)), ""
        for along in across_and_down(axis):
            step = directions[:, along] * (-1 if along == 2 else 1)  # the head is up
            nearest = np.abs(step).argmax()
            marks += SIDES[nearest][:: 1 if step[nearest] > 0 else -1]
        return marks

    def plane(self, image: sitk.Image, axis: int, index: int) -> NDArray[Any]:
        """Of an image on its grid, as rows from the top of the picture."""
        plane = sitk.GetArrayViewFromImage(image)[(slice(None),) * (2 - axis) + (index,)]
        return np.array(plane if axis == 2 else plane[::-1])

    def outlines(self, axis: int, index: int) -> dict[str, str]:
        """SVG paths in the picture's millimetres, midway between voxels as in the RTSTRUCT."""
        from skimage.measure import find_contours  # slow to import

        paths, axes = {}, list(across_and_down(axis))
        for name, patch in self.patches.items():
            if 0 <= (within := index - patch.corner[axis]) < patch.inside.shape[2 - axis]:
                rings = []
                for ring in find_contours(np.pad(patch.inside.take(within, 2 - axis), 1), 0.5):
                    points = ring[:, ::-1] - 0.5 + patch.corner[axes]
                    if axis != 2:
                        points[:, 1] = self.size[2] - points[:, 1]
                    numbers = (points * self.spacing[axes]).round(2).ravel().tolist()
                    rings.append(f"M{' '.join(map(str, numbers))}Z")
                paths[name] = "".join(rings)
        return paths


def picture(plane: NDArray[Any], low: float, high: float) -> str:
    levels = (255 * (plane - low) / max(high - low, 1e-6)).clip(0, 255).round().astype(np.uint8)
    Image.fromarray(levels).save(buffer := BytesIO(), "png", compress_level=1)
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"
