"""The hybrid metric: normalised squared differences, less normalised mutual information."""

from __future__ import annotations

import torch
from torch import Tensor

BINS = 16
NSSD_WEIGHT = NMI_WEIGHT = 0.5


def hybrid(fixed: Tensor, moving: Tensor, weights: Tensor) -> Tensor:
    """Lower is better. Both hold `prepared` channels at the same points, as (channel, count)."""
    shares = weights / weights.sum().clamp(min=1)
    fixed_detail, fixed_level = fixed
    moving_detail, moving_level = moving
    nssd: Tensor = (fixed_detail - moving_detail).square() @ shares
    return NSSD_WEIGHT * nssd - NMI_WEIGHT * mutual_information(fixed_level, moving_level, shares)


def mutual_information(fixed: Tensor, moving: Tensor, shares: Tensor) -> Tensor:
    """Each moving value is shared between two bins, so that the histogram has a gradient."""
    row = (fixed.clamp(0, 1) * (BINS - 1)).round().long() * (BINS + 1)
    position = moving.clamp(0, 1) * (BINS - 1)
    lower = position.detach().floor()
    cell = row + lower.long()
    upper = (position - lower) * shares
    joint = shares.new_zeros(BINS * (BINS + 1)).index_add(0, cell, shares - upper)
    joint = joint.index_add(0, cell + 1, upper).reshape(BINS, BINS + 1)
    return (entropy(joint.sum(0)) + entropy(joint.sum(1))) / entropy(joint).clamp(min=1e-3)


def entropy(shares: Tensor) -> Tensor:
    return -(shares * (shares + 1e-7).log()).sum()


def correlation(first: Tensor, second: Tensor) -> float:
    if first.numel() < 2:
        return 0.0
    return float(torch.corrcoef(torch.stack([first, second]))[0, 1].nan_to_num())
