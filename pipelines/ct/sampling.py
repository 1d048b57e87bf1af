"""From a scan of any resolution and orientation to the grids that the networks see."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import ArrayLike
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from pipelines.geometry import index_to_patient, on_grid

AIR_HU = -1000.0
DENSEST_HU = 3071.0
FINEST_MM = 2.1


def reduce(image: sitk.Image) -> sitk.Image:
    """Reorder the axes to LPS and average fine voxels into ones of about 2 mm."""
    if image.GetDirection() != (1, 0, 0, 0, 1, 0, 0, 0, 1):
        image = sitk.DICOMOrient(image, "LPS")
    factors = [
        min(max(int(FINEST_MM / mm), 1), size)
        for mm, size in zip(image.GetSpacing(), image.GetSize(), strict=True)
    ]
    return sitk.BinShrink(sitk.Cast(image, sitk.sitkFloat32), factors)


def soften(ct: sitk.Image, blur_mm: ArrayLike) -> sitk.Image:
    """Blur a sharp scan until it is as coarse as the scans that the networks learnt from."""
    ct = reduce(ct)
    spacing = np.array(ct.GetSpacing())
    lacking_mm = np.sqrt(np.maximum(np.square(blur_mm) - spacing**2 / 6, 0))
    # Scanners pad the corners of the field of view with values far below air.
    hu = np.clip(sitk.GetArrayViewFromImage(ct), AIR_HU, DENSEST_HU)
    return on_grid(ndimage.gaussian_filter(hu, (lacking_mm / spacing)[::-1], mode="nearest"), ct)


def lattice(size: ArrayLike, spacing_mm: ArrayLike) -> Tensor:
    """Points of shape (z, y, x, 3), in millimetres about zero, for a size given as (x, y, z)."""
    axes = [
        (torch.arange(int(count)) - (count - 1) / 2) * float(mm)
        for count, mm in zip(np.asarray(size), np.asarray(spacing_mm), strict=True)
    ]
    z, y, x = torch.meshgrid(*axes[::-1], indexing="ij")
    return torch.stack([x, y, z], -1).float()


class Field:
    """An image that can be read at any points in the patient, by linear interpolation."""

    def __init__(self, image: sitk.Image, outside: float = 0) -> None:
        self.outside = outside
        self.values = torch.from_numpy(sitk.GetArrayFromImage(image)).float() - outside
        size = np.array(image.GetSize())
        to_unit = np.diag([*(2 / size), 1])  # grid_sample puts the outer faces at -1 and 1
        to_unit[:3, 3] = 1 / size - 1
        self.to_unit = torch.from_numpy(to_unit @ np.linalg.inv(index_to_patient(image))).float()

    def unit_coordinates(self, points: Tensor) -> Tensor:
        return points @ self.to_unit[:3, :3].T + self.to_unit[:3, 3]

    def covers(self, points: Tensor) -> Tensor:
        return (self.unit_coordinates(points).abs() <= 1).all(-1)

    def at(self, points: Tensor) -> Tensor:
        grid = self.unit_coordinates(points)[None]
        found = functional.grid_sample(self.values[None, None], grid, align_corners=False)
        return found[0, 0] + self.outside
