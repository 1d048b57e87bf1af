"""An SVM that is trained within one study, to tell some of its voxels from others."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC

from pipelines.dce.curves import CLOCK, FAINTEST_BASELINE
from pipelines.dce.shapes import smooth
from pipelines.imaging.geometry import Bools, Floats
from pipelines.learning.svm import Machine

PHASES_SECONDS = (20, 40, 75, 140)
NOISE_MM = 0.8
SAMPLES, GAMMA = 200, 0.25
RIDGE = 0.1  # of the mean variance: whitening must not blow noise up


@dataclass(frozen=True, eq=False)
class Patch:
    """A search box and its surroundings, as (slice, row, column) arrays with voxels of `mm`.

    `curves` have `CLOCK` as a fourth axis. The `baseline` is in units of muscle's signal.
    What is `outside` lies in no box, and so is known not to be a target.
    """

    curves: Floats
    baseline: Floats
    box: Bools
    outside: Bools
    mm: Floats

    @property
    def tissue(self) -> Bools:
        return self.baseline > FAINTEST_BASELINE

    @cached_property
    def features(self) -> Floats:
        """The log signal before contrast and in five phases. It compares within a study alone."""
        phases = np.split(self.curves, np.searchsorted(CLOCK, PHASES_SECONDS), -1)
        ratios = [1, *(np.maximum(1 + each.mean(-1), 0.3) for each in phases)]
        floored = np.maximum(self.baseline, FAINTEST_BASELINE)
        return np.stack([smooth(np.log(floored * r), self.mm, NOISE_MM) for r in ratios], -1)

    def decide(self, examples: Floats | Bools, others: Floats | Bools, where: Bools) -> Floats:
        """From 1 for voxels like the `examples` to -1 for those like the `others`, or not `where`.

        Both are weights. With no others to learn from, nothing is ruled out.
        """
        decision = np.where(where, np.float32(examples.any()) * 2 - 1, np.float32(-1))
        if examples.any() and others.any():
            rows = self.features.reshape(where.size, -1)[np.r_[sampled(examples), sampled(others)]]
            variances, axes = np.linalg.eigh(np.cov(rows.T))
            whiten = axes / np.sqrt(variances + RIDGE * variances.mean() + 1e-9)
            mean = rows.mean(0)
            fitted = SVC(gamma=GAMMA).fit((rows - mean) @ whiten, np.arange(len(rows)) < SAMPLES)
            decision[where] = Machine.of(fitted).decide((self.features[where] - mean) @ whiten)
        return decision.clip(-1, 1)


def sampled(weights: Floats | Bools) -> NDArray[np.intp]:
    """Flat indices, at even steps of the weights' running sum."""
    running = np.cumsum(weights, dtype=float)
    return np.asarray(np.searchsorted(running, (np.arange(SAMPLES) + 0.5) / SAMPLES * running[-1]))
