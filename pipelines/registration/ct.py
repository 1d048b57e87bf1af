"""Prepare a CT for registration: cropped, coarser, and with more contrast in soft tissue."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import SimpleITK as sitk
import torch
from torch.nn import functional

from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import box_around, index_to_patient

WORKING_MM = 2.0
TISSUE_HU, SKIN_MARGIN_MM = -400, 12
# Fat, gland and muscle lie within 200 HU, and get as much of the scale as air or bone does.
LEVELS = {-800: 0.0, -150: 0.3, 120: 0.7, 1000: 1.0}


def working_copy(ct: sitk.Image, device: torch.device | None = None) -> Volume:
    """In HU, without the air around the patient, and with voxels of about `WORKING_MM` or more."""
    hu = sitk.GetArrayViewFromImage(ct)
    spacing = np.array(ct.GetSpacing())
    steps = np.clip(np.floor(WORKING_MM / spacing + 0.25), 1, ct.GetSize()).astype(int)
    dense = np.argwhere((hu[:, ::4, ::4] > TISSUE_HU).any(0))[:, ::-1] * 4.0
    box = box_around(dense, ct.GetSize()[:2], SKIN_MARGIN_MM / spacing[:2]) if len(dense) else None
    columns, rows = box or (slice(0, None),) * 2
    values = torch.from_numpy(np.maximum(hu[:, rows, columns], -1000, dtype=np.float32)).to(device)
    affine = index_to_patient(ct)
    affine[:3, 3] += affine[:3, :3] @ ((steps - 1) / 2 + [columns.start, rows.start, 0])
    return Volume(functional.avg_pool3d(values[None], steps[::-1].tolist()), affine * [*steps, 1])


def by_tissue(ct: Volume) -> Volume:
    """From 0 to 1, like a `scaled` MR."""
    return through(ct, LEVELS)


def through(ct: Volume, levels: Mapping[int, float]) -> Volume:
    """The CT numbers through a curve of straight pieces, which is level beyond its ends."""
    mapped = torch.full_like(ct.values, levels[min(levels)])
    for low, high in pairwise(levels):
        slope = (levels[high] - levels[low]) / (high - low)
        mapped.add_(ct.values.clamp(low, high).sub_(low), alpha=slope)
    return ct.holding(mapped)
