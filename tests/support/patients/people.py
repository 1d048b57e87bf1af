"""Real T2s of two people, and what treatment or another scanner may do to one."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import bounding_box, corners, on_grid, transform
from pipelines.imaging.normalise import scaled
from pipelines.registration import rigid
from pipelines.registration.same_person import likeness, middle_of
from tests.support import real_data
from tests.support.patients.scans import values


def head(name):
    return sitk.ReadImage(real_data("t2-pairs") / f"{name}.nii.gz", sitk.sitkFloat32)


def muscles():
    """The lateral pterygoids of `head("baseline")`, which stand in for its parotids."""
    return {f"Parotid_{side}": head(f"pterygoid_{side}") > 0 for side in "LR"}


def reach_of(masks):
    return np.concatenate([corners(mask[bounding_box(mask)]) for mask in masks.values()])


def compared(before, reach, after):
    """Their likeness, and where `reach` lies on the later scan."""
    fixed, moving = scaled(Volume.of(after)), scaled(Volume.of(before))
    matrix = rigid.align(fixed, moving, np.random.default_rng(0))
    alike = likeness(fixed, moving, matrix, middle_of(moving, reach))
    return alike, transform(np.linalg.inv(matrix), reach)


def from_middle(image):
    """Each voxel's millimetres from the middle of the tissue: up, back and to the left."""
    array = values(image)
    middle = ndimage.center_of_mass(array > array.mean())
    axes = np.ogrid[tuple(map(slice, array.shape))]
    steps = zip(axes, middle, image.GetSpacing()[::-1], strict=True)
    return [((axis - at) * mm).astype("f4") for axis, at, mm in steps]


def thinner(image):
    """The sides come in by up to 10 mm each, and the middle by less."""
    _, _, left = from_middle(image)
    at = np.indices(image.GetSize()[::-1], "f4")
    at[2] += 10 * np.clip(left / 70, -1, 1) ** 3 / image.GetSpacing()[0]
    return on_grid(ndimage.map_coordinates(values(image), at, order=1), image)


def bent(image):
    """The neck bends by 12 degrees over the lowest 40 mm."""
    at, (_, down, apart) = np.indices(image.GetSize()[::-1], "f4"), image.GetSpacing()
    angle = np.radians(12) * np.clip(1 - at[0] * apart / 40, 0, 1)
    at[1] += angle * np.clip(40 - at[0] * apart, 0, None) / 2 / down
    at[0] += angle * from_middle(image)[1] / apart
    return on_grid(ndimage.map_coordinates(values(image), at, order=1), image)


def operated(image):
    """A flap of fat fills the front left quarter, to beyond the midline."""
    _, back, left = from_middle(image)
    array = values(image)
    flap = (np.hypot(back + 25, left - 25) < 35) & (array > array.mean() / 4)
    return on_grid(np.where(flap, np.percentile(array, 97), array).astype("f4"), image)


def other_coil(image):
    """The back is three times as bright as the front, and there is more noise."""
    array = values(image) * np.exp(from_middle(image)[1] / 150)
    noise = np.random.default_rng(0).standard_normal((2, *array.shape), "f4")
    noise *= 0.06 * np.percentile(array, 97)
    return on_grid(np.hypot(array + noise[0], noise[1]), image)


def other_contrast(image):
    return on_grid(np.sqrt(values(image).clip(0)), image)


def coarser(image):
    """Pixels of 1.2 mm, on slices of 5 mm."""
    mm = np.array([1.2, 1.2, 5])
    size = (np.multiply(image.GetSize(), image.GetSpacing()) / mm).astype(int).tolist()
    blurred = sitk.SmoothingRecursiveGaussian(image, [0.4, 0.4, 1.4])
    where = image.GetOrigin(), mm.tolist(), image.GetDirection()
    return sitk.Resample(blurred, size, sitk.Transform(), sitk.sitkLinear, *where)


def shorter(image):
    """The lowest 45 mm, which hold little of the brain."""
    return image[:, :, : round(45 / image.GetSpacing()[2])]


def all_at_once(image):
    return other_coil(coarser(other_contrast(operated(thinner(image)))))


CHANGES = (thinner, bent, operated, other_coil, other_contrast, coarser, shorter, all_at_once)
