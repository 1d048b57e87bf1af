"""The paper's two tables: agreement over the folds, and the glands' sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import SimpleITK as sitk
from scipy import stats

from pipelines.imaging.geometry import voxels
from pipelines.learning.validation import Figures, Trial, mean_of, spread_of

AGREEMENT = ("dice", "hd95_mm", "jaccard")


def across_folds(folds: Sequence[Mapping[str, float | None]]) -> Figures:
    """The mean of the folds' means, and their standard deviation."""
    figures: Figures = {}
    for key in AGREEMENT:
        values = [value for fold in folds if (value := fold[key]) is not None]
        figures |= {key: mean_of(values), f"{key}_spread": spread_of(values)}
    return figures


def size_of(mask: sitk.Image) -> tuple[float, float]:
    """Length along the body, and the 90th percentile of the slices' equal-area radii, in mm."""
    mask = sitk.DICOMOrient(mask, "LPS")
    across, down, apart = mask.GetSpacing()
    areas = voxels(mask).sum((1, 2)) * across * down
    radii = np.sqrt(areas[areas > 0] / np.pi)
    return float((np.ptp(np.flatnonzero(areas)) + 1) * apart), float(np.percentile(radii, 90))


def sizes_compared(trials: Sequence[Trial]) -> dict[str, Figures]:
    """Of the glands that were found. `p` is that of a paired t-test."""
    pairs = [(size_of(each.truth), size_of(each.found)) for each in trials if each.found]
    tables = {}
    for column, name in enumerate(("length_mm", "radius_mm")):
        drawn, found = ([pair[side][column] for pair in pairs] for side in (0, 1))
        varies = len(pairs) > 1 and np.ptp(np.subtract(drawn, found)) > 1e-6
        tables[name] = {
            "labels": mean_of(drawn),
            "labels_spread": spread_of(drawn),
            "model": mean_of(found),
            "model_spread": spread_of(found),
            "p": round(float(stats.ttest_rel(drawn, found).pvalue), 4) if varies else None,
        }
    return tables
