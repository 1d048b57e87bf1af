"""A patient's own SVM, trained on the registered baseline and applied to the follow-up."""

from __future__ import annotations

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pipelines.followup.border import Gland, in_plane
from pipelines.followup.features import features_at
from pipelines.followup.training_samples import GRAIN_MM, TrainingSamples, as_drawn, with_parts_gone
from pipelines.learning.svm import train_machine

MARGIN_MM = 10
SAMPLES_PER_CLASS = 200
GRID = {"C": (3, 30), "gamma": (0.003, 0.015)}
SMOOTHING_MM = 1.5
# Intensity and its change must hold their own against 40 edge and texture features. Location must
# not decide alone.
INTENSITY_WEIGHT, LOCATION_WEIGHT = 8.0, 0.5
# A part is gone if a `CLEAR` share of some neighbourhood of it is. Thinner differences come from
# where the slices fall, or are the border fit's to measure.
PART_MM, CLEAR, REACH_MM = 2.5, 0.7, 6.0


def classify(gland: Gland) -> Tensor:
    """The gland as the paper finds it: the classifier decides every voxel in and around it."""
    found = judge(gland, as_drawn(gland, gland.depth > -MARGIN_MM))
    return (gland.scan.holding(found[None]).blurred(SMOOTHING_MM).values[0] > 0.5).float()


def lost_parts(gland: Gland) -> Tensor:
    """Where a thick part of the gland now looks like one of its neighbours."""
    samples = with_parts_gone(gland, np.random.default_rng(0))
    gone = gland.scan.holding(((1 - judge(gland, samples)) * samples.judged)[None])
    sure = gone.blurred(PART_MM).values[0] > CLEAR
    if not sure.any():
        return sure
    away = ndimage.distance_transform_edt(~sure.cpu().numpy(), gland.scan.spacing[::-1])
    votes = (
        gone.holding(torch.cat([gone.values, samples.judged[None]])).blurred(SMOOTHING_MM).values
    )
    return (votes[0] > votes[1] / 2) & (gland.scan.tensor(away) < REACH_MM)


def judge(gland: Gland, samples: TrainingSamples) -> Tensor:
    """1 at those of the samples' voxels that the follow-up shows as gland."""
    wanted = samples.judged
    labels = samples.labels[wanted].cpu().numpy()
    if min(labels.sum(), (~labels).sum()) < SAMPLES_PER_CLASS / 10:
        return (gland.share > 0.5).float()

    scans = gland.scan.holding(torch.stack([samples.image, gland.scan.values[0]]))
    change = in_plane(scans.holding(scans.values - samples.expected), GRAIN_MM)[:, wanted]
    extra = torch.stack([change, gland.depth[wanted].expand_as(change)], -1)
    before, after = torch.cat([features_at(scans, wanted), extra], -1).cpu().numpy()
    rng = np.random.default_rng(0)
    chosen = np.concatenate(
        [rng.permutation(np.flatnonzero(side))[:SAMPLES_PER_CLASS] for side in (labels, ~labels)]
    )
    training = before[chosen]
    mean, scale = training.mean(0), 1 / (training.std(0) + 1e-6)
    scale[[0, -2, -1]] *= INTENSITY_WEIGHT, INTENSITY_WEIGHT, LOCATION_WEIGHT
    machine = train_machine((training - mean) * scale, labels[chosen], GRID)
    # Far from all that it was trained on, an RBF machine cannot decide.
    after = after.clip(training.min(0), training.max(0))
    found = torch.zeros_like(gland.share)
    found[wanted] = gland.scan.tensor(machine.decide((after - mean) * scale) > 0)
    return found
