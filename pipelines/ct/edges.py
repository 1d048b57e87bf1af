"""Trim fat off a parotid's rim, and the cisterns off the brainstem's, where a scan shows them.

The networks learnt from pixels of 4 mm, which hide these edges. A voxel is compared with the
organ's own core, so a gland that is fatty throughout stays whole. Only a rim can be lost, so a
dark streak cannot cut an organ in two.
"""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipelines.ct.settings import BRAINSTEM, PAROTIDS
from pipelines.imaging.geometry import Bools, Floats, holding_box

COARSEST_PIXEL_MM = 1.6
FAT_HU, SOFT_TISSUE_HU = -100, (-150, 100)
DENOISE_MM, SMOOTHING_MM, NEAR_MM = 1.0, 1.5, 5.0
PAROTID_RIM_MM, BRAINSTEM_RIM_MM = 4.0, 3.0
# A voxel begins to count as outside where it is darker than the core by the largest of these:
LEAST_FAT_HU, LEAST_FLUID_HU = 25, 12
SPREADS = 1.5  # of the core's own values
SHARE_OF_FAT = 0.4  # of the way from a gland's HU to fat's
SURE = 1.6  # at so many times that, it counts in full
DARK_SHARES = (0.45, 0.75)  # of its surroundings, at which none of the rim goes, and all of it
NEGLIGIBLE = 0.05
MARGIN_VOXELS = 8
WITHIN_SLICE = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])


def trimmed(name: str, organ: Bools, ct: sitk.Image) -> Bools:
    """`organ` lies on the grid of `ct`. Other organs, and coarser scans, are left as they are."""
    spacing = np.array(ct.GetSpacing()[::-1])
    is_coarse = spacing[1:].max() > COARSEST_PIXEL_MM
    if is_coarse or name not in (*PAROTIDS, BRAINSTEM) or not organ.any():
        return organ
    box = holding_box(organ, MARGIN_VOXELS)
    inside = organ[box]
    hu = sitk.GetArrayViewFromImage(ct)[box].clip(*SOFT_TISSUE_HU)
    hu = blurred(hu, DENOISE_MM, spacing)
    depth = np.asarray(ndimage.distance_transform_edt(inside, spacing))
    if name == BRAINSTEM:
        rim_mm = BRAINSTEM_RIM_MM
        likeness = likeness_to_fluid(hu, depth > rim_mm, spacing)
    else:
        rim_mm = PAROTID_RIM_MM
        likeness = likeness_to_fat(hu, depth > rim_mm)
    reach = rim_mm * np.interp(blurred(likeness, SMOOTHING_MM, spacing), DARK_SHARES, (0, 1))
    kept = inside & (blurred(depth, DENOISE_MM, spacing) > reach)
    result = organ.copy()
    result[box] &= ndimage.binary_fill_holes(rounded(kept, inside, spacing), WITHIN_SLICE)
    return result


def rounded(kept: Bools, whole: Bools, spacing: Floats) -> Bools:
    """Without the notches and spurs that trimming leaves. A tip far from any trimming stays."""
    kept_share = blurred(kept.astype(np.float32), SMOOTHING_MM, spacing)
    lost_share = blurred((whole & ~kept).astype(np.float32), SMOOTHING_MM, spacing)
    return np.asarray(whole & ((kept_share > 0.5) | (lost_share < NEGLIGIBLE)))


def likeness_to_fat(hu: Floats, core: Bools) -> Floats:
    if not core.any():
        return np.zeros_like(hu)
    level = float(np.median(hu[core]))
    return darkness(level - hu, core, max(SHARE_OF_FAT * (level - FAT_HU), LEAST_FAT_HU))


def likeness_to_fluid(hu: Floats, core: Bools, spacing: Floats) -> Floats:
    """Against the core nearby, since the skull base darkens the brain as much as fluid does."""
    if not core.any():
        return np.zeros_like(hu)
    weights = blurred(core.astype(np.float32), NEAR_MM, spacing)
    level = hu.copy()  # so nothing goes from a slice that has no core
    np.divide(blurred(hu * core, NEAR_MM, spacing), weights, out=level, where=weights > NEGLIGIBLE)
    return darkness(level - hu, core, LEAST_FLUID_HU)


def darkness(below_hu: Floats, core: Bools, least_hu: float) -> Floats:
    """From 0 for a voxel that might be the core's, to 1 for one that is surely darker."""
    spread = 1.4826 * np.median(np.abs(below_hu[core]))  # a standard deviation, less outliers
    return np.asarray(np.interp(below_hu / max(least_hu, SPREADS * spread), (1, SURE), (0, 1)))


def blurred(values: Floats, sigma_mm: float, spacing: Floats) -> Floats:
    """Within each slice."""
    return np.asarray(ndimage.gaussian_filter(values, sigma_mm / spacing[1:], axes=(1, 2)))
