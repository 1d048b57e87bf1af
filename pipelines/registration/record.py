"""Turn a warp into the contract's `Registration`, from which the REG objects are written."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Registration, Scan
from pipelines.imaging.fields import Volume, moved
from pipelines.imaging.geometry import cuboid, transform
from pipelines.registration.deformable import Warp

GRID_MM = 3.0  # under a third of the knots' distance, so that straight lines follow the splines


def record_of(warp: Warp, to: Scan) -> Registration:
    """On a grid along the patient's axes, which is all that some readers take."""
    points = warp.points
    rigid = warp.rigid.copy()
    left, _, right = np.linalg.svd(rigid[:3, :3])
    rigid[:3, :3] = left @ right  # it was fitted in single precision
    reach = transform(points.affine, cuboid(np.zeros(3), points.size - 1))
    affine = np.diag([GRID_MM] * 3 + [1.0])
    affine[:3, 3] = reach.min(0).round(2)
    counts = np.ceil(np.ptp(reach, axis=0) / GRID_MM) + 1
    grid = Volume(points.values, affine).points([points.tensor(np.arange(n)) for n in counts])
    # What is left besides the rigid part carries on best into the corners of an oblique scan.
    matrix = points.tensor(rigid)
    rest = points.holding(points.values - moved(matrix, points.points()).movedim(-1, 0))
    there = moved(matrix, grid) + rest.at(grid).movedim(0, -1)
    shifts = sitk.GetImageFromArray((there - grid).cpu().numpy(), isVector=True)
    shifts.SetSpacing([GRID_MM] * 3)
    shifts.SetOrigin(affine[:3, 3].tolist())
    return Registration(to, rigid.tolist(), shifts)
