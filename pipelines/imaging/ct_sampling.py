"""From a scan of any resolution and orientation to the grids that the networks see."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import ArrayLike
from scipy import ndimage
from torch import Tensor

from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import cropped, on_grid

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
    """An image that can be read at any points, and has one value beyond its edges."""

    def __init__(self, image: sitk.Image, outside: float = 0) -> None:
        self.outside, self.volume = outside, Volume.of(image)
        self.volume.values.sub_(outside)

    @classmethod
    def of_mask(cls, mask: sitk.Image) -> Field:
        return cls(reduce(cropped(mask, margin=4)))

    def covers(self, points: Tensor) -> Tensor:
        return self.volume.covers(points)

    def at(self, points: Tensor) -> Tensor:
        return self.volume.at(points, "zeros")[0] + self.outside

    def nearest_centres(self, points: Tensor) -> Tensor:
        steps, origin = (self.volume.tensor(self.volume.affine[:3, part]) for part in (slice(3), 3))
        centres: Tensor = ((points - origin) @ steps.inverse().T).round() @ steps.T + origin
        return centres


def sharp_field(ct: sitk.Image) -> Field:
    """The scan's own voxels, with no blur."""
    return Field(sitk.Clamp(reduce(ct), -1, AIR_HU, DENSEST_HU), AIR_HU)


def mirror_of(name: str) -> Tensor:
    """The refiner knows the left gland alone. These factors turn the right one into it."""
    return torch.tensor([-1.0 if name.endswith("_R") else 1.0, 1, 1])
