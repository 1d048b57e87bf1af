"""The 41 features of each voxel: intensity, 4 gradients, 4 Sobel edges and 32 Gabor responses.

All are linear filters within a slice, so one Fourier transform serves them all.
"""

from __future__ import annotations

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional

from pipelines.imaging.fields import Volume

WAVELENGTHS_MM = (3, 5, 8, 13)
ANGLES = np.radians([0, 45, 90, 135])
DIRECTIONS = ((1, 0), (1, 1), (0, 1), (-1, 1))
SIGMA_PER_WAVELENGTH = 0.4
PADDING = 4


def features_at(scans: Volume, wanted: Tensor) -> Tensor:
    """Of shape (channel, voxel, 41), for the voxels where the (z, y, x) mask `wanted` holds."""
    height, width = scans.values.shape[2:]
    shape = [next_fast_len(side + 2 * PADDING) for side in (height, width)]
    padding = [PADDING, shape[1] - width - PADDING, PADDING, shape[0] - height - PADDING]
    used = wanted.flatten(1).any(1)
    spectra = torch.fft.rfft2(functional.pad(scans.values[:, used], padding, "replicate"))
    kept = functional.pad(wanted[used], padding).flatten().nonzero()[:, 0]
    bank = torch.from_numpy(filter_bank(shape, scans.spacing)).to(spectra)
    responses = (torch.fft.irfft2(spectra * each, shape).flatten(1) for each in bank)
    return torch.stack([each.index_select(1, kept) for each in responses], -1)


def filter_bank(shape: list[int], spacing: np.ndarray) -> np.ndarray:
    """Frequency responses, for the half of the spectrum that a real image needs."""
    v, u = np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])[None]

    def difference(dx: int, dy: int) -> np.ndarray:
        return np.asarray(1j * np.sin(2 * np.pi * (u * dx + v * dy)))

    bank = [np.ones_like(u * v), *(difference(*direction) for direction in DIRECTIONS)]
    for dx, dy in DIRECTIONS:  # Sobel: a direction twice, and its two neighbours once
        beside = ((dx, 0), (0, dy)) if dx and dy else ((dx - dy, dy + dx), (dx + dy, dy - dx))
        bank.append(2 * difference(dx, dy) + sum(difference(*each) for each in beside))
    u, v = u / spacing[0], v / spacing[1]
    for wavelength in WAVELENGTHS_MM:
        sharpness = 2 * (np.pi * SIGMA_PER_WAVELENGTH * wavelength) ** 2
        for angle in ANGLES:
            du, dv = np.cos(angle) / wavelength, np.sin(angle) / wavelength
            ahead, behind = (
                np.exp(np.maximum(-sharpness * ((u - s * du) ** 2 + (v - s * dv) ** 2), -30))
                for s in (1, -1)
            )
            bank += [(ahead + behind) / 2, (ahead - behind) / 2j]  # the real and imaginary parts
    return np.stack(bank)
