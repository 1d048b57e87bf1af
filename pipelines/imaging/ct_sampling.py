"""From a scan of any resolution and orientation to the grids that the networks see."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from torch import Tensor

from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import at_corner, cropped, on_grid

AIR_HU = -1000.0
DENSEST_HU = 3071.0
FINEST_MM = 2.1
ALL = slice(None)
UPRIGHT = (1, 0, 0, 0, 1, 0, 0, 0, 1)
Counts = NDArray[np.int_]


def bins_of(image: sitk.Image) -> tuple[Counts, Counts, Counts]:
    """Along each axis, the voxels to a bin of about 2 mm, the first that is used, and the bins.

    What is left over lies at the left, back and top, however the axes run.
    """
    size = np.array(image.GetSize())
    factors = np.clip((FINEST_MM / np.array(image.GetSpacing())).astype(int), 1, size)
    ends = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(image.GetDirection())
    first = np.where([end in "RAI" for end in ends], size % factors, 0)
    return factors, first, size // factors


def reduce(image: sitk.Image, slices: slice = ALL) -> sitk.Image:
    """Average fine voxels into all or some `slices` of bins, and reorder the axes to LPS."""
    factors, first, counts = bins_of(image)
    x, y, z = factors
    ends = first + factors * counts
    kept = range(counts[2])[slices]
    array = sitk.GetArrayViewFromImage(image)[tuple(map(slice, first, ends))[::-1]]
    means = np.empty((len(kept), *counts[1::-1]), np.float32)
    for mean, index in zip(means, kept, strict=True):  # ITK's filters would copy the whole scan
        plane = array[index * z : (index + 1) * z].reshape(z, -1, y, ends[0] - first[0])
        plane = plane.sum((0, 2), np.float32)
        mean[:] = sum(plane[:, each::x] for each in range(x)) / int(factors.prod())
    binned = at_corner(means, image, first + (factors - 1) / 2 + (0, 0, z * kept.start))
    binned.SetSpacing((factors * image.GetSpacing()).tolist())
    return binned if binned.GetDirection() == UPRIGHT else sitk.DICOMOrient(binned, "LPS")


def soften(ct: sitk.Image, blur_mm: ArrayLike, slices: slice = ALL) -> sitk.Image:
    """Blur a sharp scan until it is as coarse as the scans that the networks learnt from."""
    ct = reduce(ct, slices)
    spacing = np.array(ct.GetSpacing())
    lacking_mm = np.sqrt(np.maximum(np.square(blur_mm) - spacing**2 / 6, 0))
    # Scanners pad the corners of the field of view with values far below air.
    hu = np.clip(sitk.GetArrayViewFromImage(ct), AIR_HU, DENSEST_HU)
    ndimage.gaussian_filter(hu, (lacking_mm / spacing)[::-1], output=hu, mode="nearest")
    return on_grid(hu, ct)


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
        self.outside = outside
        self.volume = Volume.of(image)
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
