"""Make MR scans comparable, whatever their scale and shading."""

from __future__ import annotations

import numpy as np
import torch

from pipelines.imaging.fields import Volume

WINDOW_VOXELS = 2.5
NOISE_FLOOR = 0.04  # of bright tissue; without it, air would count as texture


def scaled(scan: Volume) -> Volume:
    """MR has no unit. This puts bright tissue near 1."""
    sample = scan.values[0, :, ::3, ::3].cpu().numpy()
    tissue = sample[sample > sample.mean()]
    return scan.holding(scan.values / (float(np.percentile(tissue, 98)) if len(tissue) else 1))


def prepared(scan: Volume, mm: float) -> Volume:
    """A scaled scan at one resolution, in two channels: locally normalised, and as it is."""
    level = scan.coarsened(mm)
    return level.holding(torch.cat([normalised(level, WINDOW_VOXELS * mm), level.values]))


def normalised(scan: Volume, window_mm: float) -> torch.Tensor:
    """Its values less their local mean, over their local spread."""
    detail = scan.values - scan.blurred(window_mm).values
    spread = (scan.holding(detail.square()).blurred(window_mm).values + NOISE_FLOOR**2).sqrt()
    return detail / spread
