"""Modelled parotid surgery on a CT whose axes are the patient's."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipelines.imaging.geometry import bounding_box, on_grid, voxels

FILLS_HU = {"fat": (-115, -90), "scar or muscle": (20, 60), "fluid": (0, 15)}
MARGIN_MM = 2
SUPERFICIAL_SHARE = 0.6


def operated(ct, gland, fill_hu, rng, superficial=False, noise_hu=12, mottle_hu=0):
    """The scan with a gland, or its lateral part, replaced. Bone, air and large vessels stay.

    `mottle_hu` is the spread of a pattern about 1 cm across, as in a flap of mixed tissue.
    """
    box, spacing = bounding_box(gland, margin=4), np.array(ct.GetSpacing()[::-1])
    scan = sitk.GetArrayFromImage(ct).astype(np.float32)
    hu, inside = scan[box[::-1]], voxels(gland[box])
    bed = ndimage.distance_transform_edt(~inside, spacing) <= MARGIN_MM
    if superficial:
        middle = np.nonzero(scan > -500)[2].mean()
        outward = abs(np.indices(hu.shape)[2] + box[0].start - middle)
        bed &= outward >= np.quantile(outward[inside], 1 - SUPERFICIAL_SHARE)
    bed &= abs(hu + 25) < 175
    fill = np.full(hu.shape, fill_hu, float)
    for spread, mm in ((noise_hu, 0.7), (mottle_hu, 2.5)):
        grain = ndimage.gaussian_filter(rng.standard_normal(hu.shape), mm / spacing, mode="wrap")
        fill += spread * grain / grain.std()
    hu[bed] = fill[bed]
    return on_grid(scan, ct)
