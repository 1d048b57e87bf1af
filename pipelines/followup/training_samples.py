"""What a classifier learns from: the baseline as it should look now, with parts of it gone.

The plain baseline teaches that whatever lies deep in the gland is gland, however it looks.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pipelines.followup.border import AROUND_MM, CORE_MM, DISTINCT, Gland, in_plane
from pipelines.imaging.fields import Volume

GRAIN_MM, PART_MM = 1.2, 4.0
TEXTURES = (0.4, 0.6, 0.8, 1.0, 1.2, 1.4)  # how strongly the gland's pattern may show again
GONE, VARIETY = 0.25, 0.2  # the share that each neighbour takes, and the play in its contrast
APART = 1.5  # spreads between the gland and a tissue that can be told from it
LEAST_VOXELS = 50


@dataclass(frozen=True, eq=False)
class TrainingSamples:
    """`labels` says where `image` shows gland, among the voxels that are to be `judged`.

    `expected` is the follow-up if nothing is gone.
    """

    image: Tensor
    labels: Tensor
    judged: Tensor
    expected: Tensor


def as_drawn(gland: Gland, judged: Tensor) -> TrainingSamples:
    return TrainingSamples(gland.warped_baseline, gland.share > 0.5, judged, gland.warped_baseline)


def with_parts_gone(gland: Gland, rng: Generator) -> TrainingSamples:
    """Random parts give way to the neighbouring tissues, under the follow-up's own mottle."""
    scan = gland.scan
    baseline = gland.warped_baseline
    core = (gland.depth > CORE_MM) & (gland.share > 0.5)
    if core.sum() < LEAST_VOXELS:
        return as_drawn(gland, core)
    before, after = (
        in_plane(scan.holding(each), GRAIN_MM)[0] for each in (baseline[None], scan.values)
    )
    level = before[core].median()
    fits = {share: commonest((after - share * (before - level))[core]) for share in TEXTURES}
    texture = min(fits, key=lambda share: fits[share][1])
    now, spread = fits[texture]
    expected = baseline + gland.share * (now + texture * (baseline - level) - baseline)
    _, noise = commonest((scan.values[0] - after - texture * (baseline - before))[core])

    image = expected
    labels = gland.share > 0.5
    judged = gland.share > 0.5
    around = (gland.depth < -1) & (gland.depth > -AROUND_MM)
    parts = random_field(scan, PART_MM, rng)
    for side in (1, -1):  # brighter neighbours, then darker ones
        tissue = around & (side * (before - level) > DISTINCT * level)
        if tissue.sum() < LEAST_VOXELS:
            continue
        # What was drawn as gland, though it looked like this neighbour then, tells of no change.
        judged = judged & (side * (before - (level + before[tissue].median()) / 2) < 0)
        contrast = after[tissue].median() - now
        if side * contrast > APART * spread:
            gone = side * parts > (side * parts[core]).quantile(1 - GONE)
            vivid = 1 + VARIETY * random_field(scan, PART_MM, rng)
            image = torch.where(gone, now + contrast * vivid, image)
            labels = labels & ~gone
    image = image + spread * random_field(scan, GRAIN_MM, rng) + noise * random_field(scan, 0, rng)
    return TrainingSamples(image, labels, judged, expected)


def commonest(values: Tensor) -> tuple[float, float]:
    """The middle and the spread of the main peak, though nearly half may lie to one side of it."""
    ordered = values.sort().values
    count = len(ordered) // 3
    start = int((ordered[count:] - ordered[:-count]).argmin())
    middle = ordered[start + count // 2]
    sides = middle - ordered[: start + count // 2 + 1], ordered[start + count // 2 :] - middle
    return float(middle), min(float(side.median()) for side in sides) / 0.6745


def random_field(scan: Volume, mm: float, rng: Generator) -> Tensor:
    white = scan.tensor(rng.standard_normal(scan.values.shape, np.float32))
    field = scan.holding(white).blurred(mm).values[0]
    return (field - field.mean()) / field.std()
