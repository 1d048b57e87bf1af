"""Random changes that stand in for other patients, postures, scanners and clutter."""

from __future__ import annotations

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from pipelines.imaging.ct_sampling import AIR_HU

LARGEST_TURN_DEGREES = np.array([18, 10, 15])  # nodding, leaning, turning


def smooth_noise(rng: Generator, shape: torch.Size, knots: int, channels: int = 1) -> Tensor:
    coarse = torch.from_numpy(rng.standard_normal((1, channels, knots, knots, knots), np.float32))
    return functional.interpolate(coarse, tuple(shape), mode="trilinear", align_corners=True)[0]


def posture(rng: Generator) -> Tensor:
    """A matrix that turns and stretches rows of points."""
    angles = rng.triangular(-1, 0, 1, 3) * LARGEST_TURN_DEGREES
    stretch = np.exp(rng.triangular(-0.16, 0, 0.16) + rng.uniform(-0.06, 0.06, 3))
    matrix = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * stretch
    return torch.from_numpy(matrix.T).float()


def repose(rng: Generator, offsets: Tensor, matrix: Tensor | None = None) -> Tensor:
    """Turn, stretch and warp a lattice about its centre."""
    turned = offsets @ (posture(rng) if matrix is None else matrix)
    warp = smooth_noise(rng, offsets.shape[:3], 5, channels=3).movedim(0, -1)
    return turned + warp * rng.uniform(0, 3)


def disorient(rng: Generator, offsets: Tensor) -> Tensor:
    """Lay the patient upside down, face down or on one side, or enlarge them past any head."""
    turns = [("y", 180), ("z", 180), ("x", 180), ("z", 90), ("z", -90), ("x", 90), ("x", -90)]
    if rng.random() < 0.25:
        return offsets * rng.uniform(0.3, 0.5)
    axis, degrees = turns[rng.integers(len(turns))]
    matrix = Rotation.from_euler(axis, degrees, degrees=True).as_matrix()
    return offsets @ torch.from_numpy(matrix.T).float()


def shapeless_body(rng: Generator, shape: torch.Size) -> Tensor:
    """Air, fat, muscle and bone in random blobs: a stand-in for phantoms and other body parts."""
    outline, tissue = smooth_noise(rng, shape, 3)[0], smooth_noise(rng, shape, 12)[0]
    hu = torch.where(tissue < rng.uniform(-1.5, 0.3), -100.0, 40.0)
    hu[tissue > rng.uniform(0.6, 1.5)] = rng.uniform(300, 1000)
    hu[(outline < rng.uniform(-0.6, 0.2)) | (tissue < -1.5)] = AIR_HU
    return hu


def unscanned(rng: Generator, shape: torch.Size) -> Tensor:
    """Voxels lost to a scan that ends early, or to a face blanked for privacy."""
    lost = torch.zeros(shape, dtype=torch.bool)
    depth, height, _ = shape
    if rng.random() < 0.12:
        lost[rng.integers(depth // 3, depth) :] = True
    if rng.random() < 0.12:
        lost[: rng.integers(2 * depth // 3)] = True
    if rng.random() < 0.1:
        lost[rng.integers(depth // 2, depth) :, : rng.integers(height // 2)] = True
    return lost


def add_equipment(rng: Generator, hu: Tensor) -> Tensor:
    """Put a mask's shell, a headrest and a couch into the air."""
    air = hu < -850
    if rng.random() < 0.35:
        shell = ndimage.binary_dilation(~air.numpy(), iterations=int(rng.integers(1, 3)))
        hu = torch.where(air & torch.from_numpy(shell), hu + rng.uniform(100, 700), hu)
    if rng.random() < 0.35:
        sheets = smooth_noise(rng, hu.shape, 3)[0].abs() < rng.uniform(0.01, 0.06)
        hu = torch.where(air & sheets, rng.uniform(-800, 200), hu)
    if rng.random() < 0.35:
        top = rng.integers(2 * hu.shape[1] // 3, hu.shape[1])
        couch = torch.zeros_like(air)
        couch[:, top : top + rng.integers(1, 5)] = True
        hu = torch.where(air & couch, rng.uniform(-800, 400), hu)
    return hu


def add_streaks(rng: Generator, hu: Tensor) -> Tensor:
    """Rays from a dental filling, across a few slices."""
    depth, height, width = hu.shape
    rows = torch.arange(height)[:, None] - rng.uniform(-0.3, 0.5) * height
    columns = torch.arange(width) - rng.uniform(0, 1) * width
    angle = torch.atan2(rows, columns)
    rays = torch.stack(
        [torch.sin(angle * int(rng.integers(8, 50)) + rng.uniform(0, 7)) for _ in range(3)]
    )
    fading = 1 + torch.hypot(rows, columns) / 6
    first = rng.integers(depth)
    hu[first : first + rng.integers(1, 6)] += rays.sum(0) * rng.uniform(50, 250) / fading
    return hu


def rescan(rng: Generator, hu: Tensor) -> Tensor:
    """The same anatomy as another scanner, kernel and set-up would show it."""
    hu = add_equipment(rng, hu)
    if rng.random() < 0.15:
        hu = add_streaks(rng, hu)
    if rng.random() < 0.45:
        blurred = torch.from_numpy(ndimage.gaussian_filter(hu.numpy(), rng.uniform(0.4, 0.75, 3)))
        hu = torch.lerp(hu, blurred, rng.uniform(-0.5, 1))  # below 0 this sharpens
    return recalibrate(rng, hu)


def recalibrate(rng: Generator, hu: Tensor) -> Tensor:
    noise = torch.from_numpy(rng.standard_normal(tuple(hu.shape), np.float32))
    return hu * rng.uniform(0.9, 1.1) + rng.normal(0, 8) + noise * rng.uniform(0, 12)
