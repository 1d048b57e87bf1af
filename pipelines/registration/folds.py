"""Where a registration turns tissue inside out. The findings and the console both ask here."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from pipelines.imaging.geometry import Floats, at_corner, index_to_patient, transform, voxels


def folds_in(shifts: sitk.Image) -> sitk.Image:
    """A mask of the cells between its vectors whose Jacobian determinant is not positive.

    A grid that is one vector thick has no cell, and gives an empty mask.
    """
    vectors = sitk.GetArrayViewFromImage(shifts)
    if min(shifts.GetSize()) < 2:
        return at_corner(np.zeros((1, 1, 1), bool), shifts, (0, 0, 0))
    steps = index_to_patient(shifts)[:3, :3].T.astype(np.float32)
    corner = vectors[:-1, :-1, :-1]
    across = vectors[:-1, :-1, 1:] - corner + steps[0]
    down = vectors[:-1, 1:, :-1] - corner + steps[1]
    up = vectors[1:, :-1, :-1] - corner + steps[2]
    volumes = (np.cross(across, down) * up).sum(-1)
    return at_corner(volumes <= 0, shifts, (0.5, 0.5, 0.5))


def folded_points(shifts: sitk.Image, folds: sitk.Image) -> Floats:
    """Where the first corner of each folded cell lies in the other scan."""
    cells = np.argwhere(voxels(folds))
    vectors = sitk.GetArrayViewFromImage(shifts)[tuple(cells.T)]
    return np.asarray(transform(index_to_patient(shifts), cells[:, ::-1]) + vectors)
