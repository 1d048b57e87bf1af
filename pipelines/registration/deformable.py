"""Deformable registration of an earlier scan to a later one, around what was drawn on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import Floats, box_around, transform
from pipelines.imaging.normalise import prepared
from pipelines.registration import rigid
from pipelines.registration.bspline import Spline, Table, minimise, sublattice
from pipelines.registration.metric import correlation, hybrid
from pipelines.registration.reading import Reader

MARGIN_MM = 18
TISSUE = 0.12
JUDGED_AT_MM = 3.0


@dataclass(frozen=True)
class Stage:
    """One B-spline grid, with knots `knots_mm` apart, fitted to images of `resolution_mm`."""

    resolution_mm: float
    knots_mm: float
    steps: int
    samples: int
    stiffness: float


STAGES = (
    Stage(4, 28, 40, 8000, 10),
    Stage(2.4, 16, 50, 16_000, 10),
    Stage(1.4, 11, 70, 30_000, 10),
)


@dataclass(frozen=True, eq=False)
class Warp:
    """For each voxel of a box of the fixed scan, the point of the moving one that it shows.

    `match` is the correlation of the locally normalised images; `folding` is the share of the box
    that the warp turns inside out. `rigid` is the matrix that it started from.
    """

    box: tuple[slice, ...]
    points: Volume
    match: float
    folding: float
    fat_differs: bool
    rigid: Floats


def register(
    fixed: Volume,
    moving: Volume,
    reach: Floats,
    matrix: Floats | None = None,
    stages: Sequence[Stage] = STAGES,
) -> Warp | None:
    """`reach` holds points of the moving scan to surround. None if the fixed one has none of it.

    `matrix` takes the fixed scan's points roughly to the moving one's, if that is known.
    """
    rng = np.random.default_rng(0)
    if matrix is None:
        matrix = rigid.align(fixed, moving, rng)
    box = surround(fixed, transform(np.linalg.inv(matrix), reach), MARGIN_MM)
    moving_box = surround(moving, reach, 2 * MARGIN_MM)
    if box is None or moving_box is None:
        return None
    fixed, moving = fixed.crop(box), moving.crop(moving_box)
    fixed_level = prepared(fixed, JUDGED_AT_MM)
    moving_level = prepared(moving, JUDGED_AT_MM)
    matrix = rigid.refine(fixed_level, moving_level, matrix, rng)
    points = rigidly(fixed, matrix)
    for stage in stages:
        points = deform(fixed, moving, points, stage, rng)
    here, there = paired(fixed_level, moving_level, points)
    match = correlation(here[0], there[0])
    folding = float(folds(points).float().mean())
    return Warp(box, points, match, folding, fat_differs(here[1], there[1]), matrix)


def rigidly(fixed: Volume, matrix: Floats) -> Volume:
    """Where the matrix takes each of its voxels."""
    places = Volume(fixed.values, matrix @ fixed.affine).points()
    return fixed.holding(places.movedim(-1, 0).contiguous())


def surround(volume: Volume, points: Floats, margin_mm: float) -> tuple[slice, ...] | None:
    indices = transform(np.linalg.inv(volume.affine), points)
    return box_around(indices, volume.size, margin_mm / volume.spacing, least=3)


def deform(fixed: Volume, moving: Volume, points: Volume, stage: Stage, rng: Generator) -> Volume:
    fixed_level = prepared(fixed, stage.resolution_mm)
    moving_level = prepared(moving, stage.resolution_mm)
    sx, sy, sz = steps = np.round(fixed_level.spacing / fixed.spacing).astype(int).tolist()
    known = Table(fixed_level.values, points.values[:, ::sz, ::sy, ::sx])
    spline = Spline(fixed, stage.knots_mm)
    reader = Reader(moving_level)

    def loss(knots: Tensor) -> Tensor:
        indices = sublattice(fixed_level, stage.samples, rng)
        sampled = known.at(indices)
        shift = spline.field(knots, [i * step for i, step in zip(indices, steps, strict=True)])
        unlike = hybrid(sampled[:2], *reader.at(sampled[2:] + shift.flatten(1)))
        return unlike + stage.stiffness * spline.bending(knots)

    (knots,) = minimise(loss, [spline.zeros(3)], [stage.resolution_mm / 5], stage.steps)
    return points.holding(spline.field(knots).add_(points.values))


def paired(fixed_level: Volume, moving_level: Volume, points: Volume) -> tuple[Tensor, Tensor]:
    """Both scans' channels at the points that either shows as tissue."""
    there = points.at(fixed_level.points()).movedim(0, -1)
    other = moving_level.at(there)
    counted = moving_level.covers(there) & (torch.maximum(fixed_level.values[1], other[1]) > TISSUE)
    return fixed_level.values[:, counted], other[:, counted]


def fat_differs(first: Tensor, second: Tensor) -> bool:
    """Fat is the brightest tissue of a T2, and among the darkest once it is suppressed."""
    return len(first) > 100 and any(
        dark[bright > bright.quantile(0.8)].median() < dark.median()
        for bright, dark in ((first, second), (second, first))
    )


def folds(points: Volume) -> Tensor:
    """Whether each cell is turned inside out, from every second row and column to the next."""
    sparse = points.values[:, :, ::2, ::2]
    corner = sparse[:, :-1, :-1, :-1]
    across, down = sparse[:, :-1, :-1, 1:] - corner, sparse[:, :-1, 1:, :-1] - corner
    volumes: Tensor = (
        torch.linalg.cross(across, down, dim=0) * (sparse[:, 1:, :-1, :-1] - corner)
    ).sum(0)
    return (volumes * float(np.sign(np.linalg.det(points.affine)))).le(0)
