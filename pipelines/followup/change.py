"""How much of a measured change in volume to believe, and how far off it may be.

A tenth of a millimetre all round a gland is 3% of its volume. Posture, the scanner's scale and
where the slices fall move borders that far, and registering the other way only repeats it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from torch.nn import functional

from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import Bools

# Standard deviations; the benchmark `followup_margins` checks them.
BORDER_VOXELS = 0.2  # of a border's place, where the scans have nothing in common
MISSED = 0.12  # of a change, as a share of it
TREATED = 0.2  # of the changes that do happen
ODDS_OF_CHANGE = 2  # before the scans are seen
NINE_IN_TEN = 1.645


@dataclass(frozen=True)
class Change:
    """Both are shares of the baseline's volume. The margin is half of a 90% interval."""

    likeliest: float
    margin: float


def noise_of(share: Volume, match: float) -> float:
    """The spread of an unchanged gland's volume, from its surface in voxels and the match."""
    values = functional.pad(share.values[0], [1] * 6)
    surface = torch.stack(torch.gradient(values)).square().sum(0).sqrt().sum() / values.sum()
    return BORDER_VOXELS * math.sqrt(max(1 - match**2, 0.01)) * float(surface)


def weigh(measured: float, noise: float) -> Change:
    """The change, times the chance that there is one. From three times the noise, it is kept."""
    changed = math.hypot(TREATED, noise)
    odds = math.log(ODDS_OF_CHANGE * noise / changed) + measured**2 / 2 * (noise**-2 - changed**-2)
    likeliest = measured * float(expit(odds))
    spread = math.hypot(noise, MISSED * measured, measured - likeliest)
    return Change(likeliest, NINE_IN_TEN * spread)


def resized(mask: Bools, share: Volume, count: int) -> Bools:
    """With `count` voxels, by taking or giving those at its border that are most in doubt."""
    whole = share.holding(share.tensor(mask)[None])
    rank = (whole.values + share.values + whole.blurred(1).values)[0].cpu().numpy()
    return np.asarray(rank >= np.partition(rank.ravel(), -count)[-count])
