"""Generated scans. None of them is any one person's."""

from __future__ import annotations

from importlib.resources import as_file, files

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from pipelines.geometry import on_grid, upright

AIR_HU = -1000


def average_head() -> sitk.Image:
    """A mean of OpenKBP scans. The point between its parotids is the origin of its coordinates."""
    with as_file(files("agent.demo") / "average-head.nii.gz") as path:
        return sitk.ReadImage(path, sitk.sitkFloat32)


def head_ct(
    seed: int = 0, pixel_mm: float = 1.2, z_mm: tuple[float, float] = (-110, 100)
) -> sitk.Image:
    """The average head at a random size and posture, with a scanner's noise."""
    rng = np.random.default_rng(seed)
    turn = Rotation.from_euler("xyz", rng.uniform(-4, 4, 3), degrees=True).as_matrix()
    posture = sitk.AffineTransform((turn * rng.uniform(0.95, 1.05, 3)).ravel().tolist(), (0, 0, 0))
    side, slices = round(290 / pixel_mm), round((z_mm[1] - z_mm[0]) / 2.5)
    grid = upright(
        np.zeros((slices, side, side), bool), (pixel_mm, pixel_mm, 2.5), (-145, -155, z_mm[0])
    )
    head = sitk.Resample(average_head(), grid, posture, sitk.sitkLinear, AIR_HU)
    hu = sitk.GetArrayFromImage(head)
    return on_grid(hu + 6 * rng.standard_normal(hu.shape, np.float32), grid)


def water_cylinder() -> sitk.Image:
    """A daily quality-assurance phantom."""
    rows, columns = np.ogrid[-64:64, -64:64]
    plane = np.where(np.hypot(rows, columns) < 50, 0, AIR_HU).astype(np.float32)
    return upright(np.repeat(plane[None], 40, 0), (2, 2, 3), (-128, -128, 0))
