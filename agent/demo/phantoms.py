"""Generated scans. None of them is any one person's."""

from __future__ import annotations

from importlib.resources import as_file, files

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from pipelines.imaging.geometry import (
    Floats,
    index_to_patient,
    on_grid,
    to_index,
    transform,
    upright,
)

AIR_HU = -1000
T2_BY_HU = {-700: 0, -300: 500, -90: 820, -30: 720, 30: 300, 120: 220, 350: 70}
PAROTID_CENTRES = {"Parotid_L": np.array([55, 0, 0]), "Parotid_R": np.array([-55, 0, 0])}
PAROTID_RADII_MM = (12, 17, 26)


def average_head() -> sitk.Image:
    """A mean of OpenKBP scans. The point between its parotids is the origin of its coordinates."""
    with as_file(files("agent.demo") / "average-head.nii.gz") as path:
        return sitk.ReadImage(path, sitk.sitkFloat32)


def posture_of(rng: np.random.Generator) -> Floats:
    """From a generated patient's points to the average head's."""
    turn = Rotation.from_euler("xyz", rng.uniform(-4, 4, 3), degrees=True).as_matrix()
    return np.asarray(turn * rng.uniform(0.95, 1.05, 3))


def head_ct(
    seed: int = 0, pixel_mm: float = 1.2, z_mm: tuple[float, float] = (-110, 100)
) -> sitk.Image:
    """The average head at a random size and posture, with a scanner's noise."""
    rng = np.random.default_rng(seed)
    posture = sitk.AffineTransform(posture_of(rng).ravel().tolist(), (0, 0, 0))
    side = round(290 / pixel_mm)
    slices = round((z_mm[1] - z_mm[0]) / 2.5)
    grid = upright(
        np.zeros((slices, side, side), bool), (pixel_mm, pixel_mm, 2.5), (-145, -155, z_mm[0])
    )
    head = sitk.Resample(average_head(), grid, posture, sitk.sitkLinear, AIR_HU)
    hu = sitk.GetArrayFromImage(head)
    return on_grid(hu + 6 * rng.standard_normal(hu.shape, np.float32), grid)


def thinner(ct: sitk.Image) -> sitk.Image:
    """The same head, 6% narrower, turned and shifted, in coarser pixels."""
    turn = Rotation.from_euler("xz", [4, -3], degrees=True).as_matrix() * [1.06, 1.02, 1]
    change = sitk.AffineTransform(turn.ravel().tolist(), (4, -9, 3))
    return sitk.Resample(ct, sitk.Shrink(ct, [2, 2, 1]), change, sitk.sitkLinear, AIR_HU)


def water_cylinder() -> sitk.Image:
    """A daily quality-assurance phantom."""
    rows, columns = np.ogrid[-64:64, -64:64]
    plane = np.where(np.hypot(rows, columns) < 50, 0, AIR_HU).astype(np.float32)
    return upright(np.repeat(plane[None], 40, 0), (2, 2, 3), (-128, -128, 0))


def neck_t2(seed: int = 0, shrinkage: float = 0) -> tuple[sitk.Image, dict[str, sitk.Image]]:
    """The average head in T2 contrast, and its painted parotids. Seeds vary all but the anatomy."""
    rng = np.random.default_rng(seed)
    head = average_head()
    hu = sitk.GetArrayFromImage(head)
    grain = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(hu.shape), 1)
    tissue = np.interp(hu, list(T2_BY_HU), list(T2_BY_HU.values())) * np.exp(1.6 * grain)
    scan = upright(np.zeros((40, 176, 176), bool), (1.2, 1.2, 3), (-105, -115, -62))
    posture = sitk.Euler3DTransform((0, 0, 0), *rng.uniform(-0.06, 0.06, 3), rng.uniform(-5, 5, 3))
    places = sitk.TransformToDisplacementField(
        posture, size=scan.GetSize(), outputOrigin=scan.GetOrigin(), outputSpacing=scan.GetSpacing()
    )
    indices = np.indices(scan.GetSize()).T
    points = sitk.GetArrayFromImage(places) + transform(index_to_patient(scan), indices)
    masks = {}
    glands = np.zeros(points.shape[:3])
    for name, centre in PAROTID_CENTRES.items():
        radius = np.linalg.norm((points - centre) / PAROTID_RADII_MM, axis=-1)
        # The gland contracts, and draws its neighbours after it.
        stretch = 1 + ((1 - shrinkage) ** (-1 / 3) - 1) * np.exp(-(np.maximum(radius - 1, 0) ** 2))
        points = centre + (points - centre) * stretch[..., None]
        masks[name] = on_grid(radius * stretch < 1, scan)
        glands += np.clip(10 * (1 - radius * stretch) + 0.5, 0, 1)
    at = np.moveaxis(to_index(head, points), -1, 0)[::-1]
    signal, texture = (ndimage.map_coordinates(each, at, order=1) for each in (tissue, grain))
    signal += glands * (480 * (1 + shrinkage / 2) * (1 + 0.6 * texture) - signal)
    noisy = np.hypot(signal + rng.normal(0, 20, signal.shape), rng.normal(0, 20, signal.shape))
    return on_grid((noisy * rng.uniform(0.7, 1.4)).astype(np.float32), scan), masks
