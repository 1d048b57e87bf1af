"""A patient's own SVM, trained on the registered baseline and applied to the follow-up."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from pipelines.followup.border import Gland
from pipelines.followup.features import features_at
from pipelines.imaging.geometry import Floats
from pipelines.learning.svm import train_machine

MARGIN_MM = 10
SAMPLES_PER_CLASS = 200
GRID = {"C": (3, 30), "gamma": (0.003, 0.015)}
SMOOTHING_MM = 1.5
# Intensity must hold its own against 40 edge and texture features. Location must not decide alone.
INTENSITY_WEIGHT, LOCATION_WEIGHT = 8.0, 0.5
CLEAR = 0.5  # the share of a neighbourhood's voxels that must change class for it to count


def classify(gland: Gland, only_changes: bool) -> Tensor:
    """The gland's share of each voxel, by the classifier.

    The classifier errs alike on both scans. With `only_changes`, just the places where it clearly
    judges them differently overrule the atlas, so those errors cancel.
    """
    wanted = gland.depth > -MARGIN_MM
    labels = (gland.share[wanted] > 0.5).cpu().numpy()
    if min(labels.sum(), (~labels).sum()) < SAMPLES_PER_CLASS / 10:
        return gland.share
    depth = gland.depth[wanted][:, None]
    before, after = (
        torch.cat([features_at(scan, wanted), depth], 1).cpu().numpy()
        for scan in (gland.scan.holding(gland.atlas[None]), gland.scan)
    )
    rng = np.random.default_rng(0)
    chosen = np.concatenate(
        [rng.permutation(np.flatnonzero(side))[:SAMPLES_PER_CLASS] for side in (labels, ~labels)]
    )
    mean, scale = before[chosen].mean(0), 1 / (before[chosen].std(0) + 1e-6)
    scale[[0, -1]] *= INTENSITY_WEIGHT, LOCATION_WEIGHT
    machine = train_machine((before[chosen] - mean) * scale, labels[chosen], GRID)

    def smoothed(samples: Floats) -> Tensor:
        found = torch.zeros_like(gland.share)
        found[wanted] = gland.scan.tensor(machine.decide((samples - mean) * scale) > 0)
        return gland.scan.holding(found[None]).blurred(SMOOTHING_MM).values[0]

    if not only_changes:
        return (smoothed(after) > 0.5).float()
    change = smoothed(after) - smoothed(before)
    return torch.where(change.abs() > CLEAR, (change > 0).float(), gland.share)
