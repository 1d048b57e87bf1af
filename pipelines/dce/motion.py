"""Rigid motion correction between the frames of a time series."""

from __future__ import annotations

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from pipelines.imaging.fields import Volume, moved
from pipelines.imaging.geometry import Floats, transform
from pipelines.imaging.normalise import WINDOW_VOXELS, normalised

LEVELS_MM = (7, 3)
POINTS, ITERATIONS = 6000, 6
OUTLIER = 0.35  # in locally normalised units; contrast changes some edges by far more
NEGLIGIBLE_PIXELS = 0.4
SETTLED = 0.01  # of a level's voxel, for a step's effect 100 mm from the centre


def levels_of(frame: Volume, brightness: float) -> list[Volume]:
    """Its locally normalised values at each of `LEVELS_MM`. Only the finest reads every voxel."""
    levels: list[Volume] = []
    for mm in reversed(LEVELS_MM):
        frame = frame.coarsened(mm)
        detail = normalised(frame.holding(frame.values / brightness), WINDOW_VOXELS * mm)
        levels.insert(0, frame.holding(detail))
    return levels


class Template:
    """A frame's strongest edges at one resolution, and how each changes with a small motion."""

    def __init__(self, level: Volume, mm: float) -> None:
        self.mm = mm
        detail = level.values[0]
        slopes = [
            torch.gradient(detail, dim=axis)[0] if detail.shape[axis] > 1 else 0 * detail
            for axis in (2, 1, 0)
        ]
        gradient = torch.stack(slopes, -1) @ level.tensor(np.linalg.inv(level.affine[:3, :3]))
        strength = gradient.norm(dim=-1)
        if len(detail) > 4:
            strength[[0, -1]] = 0  # a 3D scan's end slices fade, whatever lies in them
        strong = strength.flatten().topk(max(strength.numel() // 6, 1)).indices
        chosen = strong[:: max(len(strong) // POINTS, 1)]
        self.points, gradient = (t.flatten(0, 2)[chosen] for t in (level.points(), gradient))
        self.values = detail.flatten()[chosen]
        self.centre = self.points.mean(0)
        turning = torch.linalg.cross(self.points - self.centre, gradient)
        self.jacobian = torch.cat([turning, gradient], 1)

    def align(self, level: Volume, matrix: Floats) -> Floats:
        """Gauss-Newton steps, which give little weight to edges that do not match."""
        centre = self.centre.cpu().numpy()
        for _ in range(ITERATIONS):
            there = moved(level.tensor(matrix), self.points)
            misfit = self.values - level.at(there)[0]
            weighted = self.jacobian.T * level.covers(there) / (1 + (misfit / OUTLIER).square())
            normal = (weighted @ self.jacobian).cpu().numpy()
            step = np.linalg.lstsq(normal, (weighted @ misfit).cpu().numpy())[0]
            update = np.eye(4)
            update[:3, :3] = Rotation.from_rotvec(step[:3]).as_matrix()
            update[:3, 3] = centre + step[3:] - update[:3, :3] @ centre
            matrix = matrix @ update
            if np.linalg.norm(step * [100, 100, 100, 1, 1, 1]) < SETTLED * self.mm:
                break
        return matrix


def correct_motion(
    signals: list[Floats], affine: Floats, reference: int, brightness: float
) -> float:
    """Replace each of the frames by one that is moved onto the `reference`.

    Returns the largest motion in mm. A frame that has hardly moved is left as it is, since
    resampling would only blur it.
    """

    def frame(index: int) -> Volume:
        return Volume(torch.tensor(signals[index])[None], affine)

    fixed = frame(reference)
    templates = list(map(Template, levels_of(fixed, brightness), LEVELS_MM))
    probes: Tensor = templates[-1].points
    grid = fixed.points()
    largest = 0.0
    for indices in (range(reference - 1, -1, -1), range(reference + 1, len(signals))):
        matrix: Floats = np.eye(4)
        for index in indices:  # outwards, each starting from where its neighbour ended
            moving = frame(index)
            for template, level in zip(templates, levels_of(moving, brightness), strict=True):
                matrix = template.align(level, matrix)
            shifts = transform(matrix - np.eye(4), probes.numpy())
            in_voxels = shifts @ np.linalg.inv(affine[:3, :3]).T
            if np.linalg.norm(in_voxels, axis=1).mean() > NEGLIGIBLE_PIXELS:
                there = moved(fixed.tensor(matrix), grid)
                signals[index] = moving.at(there)[0].numpy()
                largest = max(largest, float(np.linalg.norm(shifts, axis=1).mean()))
    return largest
