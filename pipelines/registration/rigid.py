"""Rigid registration: a search over all shifts, then descent on the hybrid metric."""

from __future__ import annotations

import numpy as np
import torch
from numpy.random import Generator
from scipy.fft import next_fast_len
from scipy.spatial.transform import Rotation
from torch import Tensor

from pipelines.imaging.fields import Volume, moved
from pipelines.imaging.geometry import Floats, cuboid, transform
from pipelines.imaging.normalise import prepared
from pipelines.registration.bspline import Table, minimise, sublattice
from pipelines.registration.metric import hybrid
from pipelines.registration.reading import Reader

SEARCH_MM, WHOLE_MM = 7.0, 6.0
NODS_DEGREES = (0, -14, 14)
LEAST_OVERLAP = 0.3
LEVER_MM = 70  # a turn is measured by how far it moves a point at this distance
STEPS, SAMPLES = 30, 4000


def align(fixed: Volume, moving: Volume, rng: Generator, start: Floats | None = None) -> Floats:
    """The 4 x 4 matrix from the fixed scan's points to the moving one's, judged on all of both."""
    start = search(fixed, moving)[1] if start is None else start
    return refine(prepared(fixed, WHOLE_MM), prepared(moving, WHOLE_MM), start, rng)


def search(fixed: Volume, moving: Volume) -> tuple[float, Floats]:
    """The best whole-voxel shift at each of a few nods, wherever the two fields of view lie.

    Returns its correlation, and its matrix.
    """
    moving_level = prepared(moving, SEARCH_MM)
    target, target_affine = on_lattice(prepared(fixed, SEARCH_MM), np.eye(4))
    best = (-np.inf, np.eye(4))
    for degrees in NODS_DEGREES:
        nod = np.eye(4)
        nod[:3, :3] = Rotation.from_euler("x", degrees, degrees=True).as_matrix()
        source, source_affine = on_lattice(moving_level, nod)
        score, shift = best_shift(target, source)
        slide = np.eye(4)
        slide[:3, 3] = shift
        if score > best[0]:
            best = score, source_affine @ slide @ np.linalg.inv(target_affine)
    return best


def on_lattice(level: Volume, turn: Floats) -> tuple[Tensor, Floats]:
    """Normalised values and coverage, on a turned lattice of cubes around the whole scan."""
    reach = transform(turn.T @ level.affine, cuboid(np.zeros(3), level.size - 1))
    affine = np.diag([SEARCH_MM] * 3 + [1.0])
    affine[:3, 3] = reach.min(0)
    size = (np.ptp(reach, axis=0) / SEARCH_MM).astype(int) + 1
    points = Volume(level.values.new_zeros(1, *size[::-1]), turn @ affine).points()
    covered = level.covers(points)
    return torch.stack([level.at(points)[0] * covered, covered]), turn @ affine


def best_shift(target: Tensor, source: Tensor) -> tuple[float, Floats]:
    """Correlation over the overlap, for all shifts at once by Fourier transform."""
    shape = [
        next_fast_len(a + b, True) for a, b in zip(target.shape[1:], source.shape[1:], strict=True)
    ]
    target_spectra, source_spectra = (
        torch.fft.rfftn(torch.stack([each[0], each[0].square(), each[1]]), shape)
        for each in (target, source)
    )
    product, target_energy, source_energy = torch.fft.irfftn(
        target_spectra[[0, 1, 2]].conj() * source_spectra[[0, 2, 1]], shape
    )
    shared = (target_energy.clamp(min=1e-3) * source_energy.clamp(min=1e-3)).sqrt()
    share = shared / shared.max()
    # A small overlap matches well by chance more easily.
    scores = torch.where(share > LEAST_OVERLAP, product / shared * share**0.25, -1)
    index = np.array(np.unravel_index(int(scores.argmax()), shape))
    shift = np.where(index >= source.shape[1:], index - shape, index)
    return float(scores.max()), shift[::-1]


def refine(fixed: Volume, moving: Volume, start: Floats, rng: Generator) -> Floats:
    """Both are `prepared` at one resolution."""
    centre = fixed.tensor(transform(fixed.affine, (fixed.size - 1) / 2))
    initial = fixed.tensor(start)
    generators = fixed.tensor(np.cross(np.eye(3)[:, None], np.eye(3)))

    known = Table(fixed.values, (fixed.points() - centre).movedim(-1, 0))
    reader = Reader(moving)
    identity = fixed.tensor(np.eye(3))

    def motion(parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Its turn about the centre, by Cayley's formula, and where that lands."""
        angles, shift = parameters.split(3)
        half = generators @ angles / (2 * LEVER_MM)
        turn = torch.linalg.solve(identity - half, identity + half)
        return initial[:3, :3] @ turn, moved(initial, centre + shift)

    def loss(parameters: Tensor) -> Tensor:
        sampled = known.at(sublattice(fixed, SAMPLES, rng))
        turn, there = motion(parameters)
        return hybrid(sampled[:2], *reader.at(torch.addmm(there[:, None], turn, sampled[2:])))

    (found,) = minimise(loss, [initial.new_zeros(6)], [fixed.spacing.min() / 4], STEPS)
    turn, there = motion(found)
    matrix = torch.cat([torch.column_stack([turn, there - turn @ centre]), initial[3:]])
    return np.asarray(matrix.cpu().numpy(), float)
