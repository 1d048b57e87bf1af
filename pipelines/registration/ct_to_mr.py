"""A CT in the contrast of an MR, so that the two can be registered like two of a kind.

What each CT number looks like is learnt from the pair itself, so fat may be bright or suppressed.
Only the first, coarse search has to guess.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from pipelines.imaging.fields import Volume, moved
from pipelines.imaging.geometry import Floats
from pipelines.imaging.normalise import prepared
from pipelines.registration import rigid
from pipelines.registration.ct import through

# Signal by HU: where there is soft tissue at all, and then as in a T2 with bright fat.
GUESSES = (
    {-700: 0, -150: 0.3, 200: 0.3, 600: 0},
    {-700: 0, -120: 1, -50: 1, 40: 0.4, 150: 0.35, 500: 0.05},
)
KNOTS_HU = (-900, -600, -300, -150, -100, -65, -30, 0, 25, 50, 80, 130, 220, 400, 700, 1200)
ROUNDS_MM, COMPARED_AT_MM = (6, 4, 3), 3


def searches(mr: Volume, ct: Volume) -> Iterator[Floats]:
    """Rough matrices from the MR's points to the CT's, the likelier first."""
    for guess in GUESSES:
        capped = mr.holding(mr.values.clamp(max=max(guess.values())))
        yield rigid.search(capped, through(ct, guess))[1]


def align(mr: Volume, ct: Volume, matrix: Floats) -> tuple[Volume, Floats]:
    """The CT in the MR's contrast, and the matrix. A better one of each gives a better other."""
    coarse = mr.coarsened(COMPARED_AT_MM)
    rng = np.random.default_rng(0)
    for mm in ROUNDS_MM:
        alike = in_mr_contrast(ct, coarse, matrix)
        matrix = rigid.refine(prepared(mr, mm), prepared(alike, mm), matrix, rng)
    return in_mr_contrast(ct, coarse, matrix), matrix


def in_mr_contrast(ct: Volume, mr: Volume, matrix: Floats) -> Volume:
    """Each CT number becomes the MR's mean where the CT has that number."""
    there = moved(mr.tensor(matrix), mr.points())
    seen = ct.covers(there)
    knots = ct.tensor(KNOTS_HU)
    hu = ct.at(there)[0][seen]
    nearest = torch.bucketize(hu, (knots[1:] + knots[:-1]) / 2).cpu().numpy()
    sums = np.bincount(nearest, mr.values[0][seen].cpu().numpy(), len(knots))
    counts = np.bincount(nearest, minlength=len(knots))
    known = zip(KNOTS_HU, sums, counts, strict=True)
    return through(ct, {hu: total / count for hu, total, count in known if count} or {0: 0})
