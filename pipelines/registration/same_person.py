"""Whether two visits show one person, by the fine detail that treatment leaves alone."""

from __future__ import annotations

import numpy as np
import torch

from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import Floats, cuboid, transform
from pipelines.imaging.normalise import normalised, prepared
from pipelines.registration import rigid
from pipelines.registration.deformable import TISSUE, Stage, deform, rigidly, surround

# Around the neck's middle at the glands' height: the upper spine and the skull base.
CORE_MM = np.array([[-40, -35, -45], [40, 45, 55]])
# It follows a bent neck, but is too stiff to turn one person's bones into another's.
POSTURE = Stage(resolution_mm=3, knots_mm=28, steps=40, samples=8000, stiffness=10)
DETAIL_MM, WINDOW_MM = 1.5, 3
PATCH_MM, PATCHES_APART_MM, LEAST_PATCHES = 8, 6, 100
UNCHANGED_SHARE = 1 / 3  # a tumour, a flap or an artefact may take the rest


def likeness(fixed: Volume, moving: Volume, matrix: Floats, middle: Floats) -> float | None:
    """The correlation that the best third of the core's patches reach. None if too few are seen.

    `matrix` takes the fixed scan's points roughly to the moving one's, where the `middle` lies.
    """
    core = cuboid(*(middle + CORE_MM))
    box = surround(fixed, transform(np.linalg.inv(matrix), core), 0)
    moving_box = surround(moving, core, 15)
    if box is None or moving_box is None:
        return None
    fixed, moving = fixed.crop(box), moving.crop(moving_box)
    rng = np.random.default_rng(0)
    mm = POSTURE.resolution_mm
    matrix = rigid.refine(prepared(fixed, mm), prepared(moving, mm), matrix, rng)
    points = deform(fixed, moving, rigidly(fixed, matrix), POSTURE, rng)

    shared_mm = np.maximum(np.maximum(sharpness(fixed), sharpness(moving)), DETAIL_MM)
    fixed_detail, moving_detail = detail(fixed, shared_mm, DETAIL_MM), detail(moving, shared_mm, 0)
    there = points.at(fixed_detail.points()).movedim(0, -1)
    seen = moving_detail.covers(there).float()
    here, warped = fixed_detail.values[0] * seen, moving_detail.at(there)[0] * seen
    moments = fixed_detail.holding(
        torch.stack([here * warped, here.square(), warped.square(), seen])
    )
    steps = np.maximum(np.round(PATCHES_APART_MM / fixed_detail.spacing), 1)
    product, fixed_energy, moving_energy, covered = moments.blurred(PATCH_MM, steps).values
    patches = (product / (fixed_energy * moving_energy + 1e-6).sqrt())[covered > 0.8]
    return float(patches.quantile(1 - UNCHANGED_SHARE)) if len(patches) >= LEAST_PATCHES else None


def middle_of(scan: Volume, reach: Floats) -> Floats:
    """The neck's middle, at the height of the glands that `reach` holds."""
    coarse = scan.coarsened(6)
    height = float(reach[:, 2].mean())
    points = coarse.points()
    tissue = points[(coarse.values[0] > TISSUE) & ((points[..., 2] - height).abs() < 25)]
    across = tissue.mean(0).cpu().numpy() if len(tissue) else reach.mean(0)
    return np.array([*across[:2], height])


def sharpness(scan: Volume) -> Floats:
    """Its voxels' size along the patient's axes, since the visits may be cut in other planes."""
    return np.asarray(np.linalg.norm(scan.affine[:3, :3], axis=1))


def detail(scan: Volume, shared_mm: Floats, every_mm: float) -> Volume:
    """What both scans can resolve, freed of local brightness and contrast."""
    wanted = shared_mm[np.abs(scan.affine[:3, :3]).argmax(0)]
    lacking = np.sqrt(np.maximum(wanted**2 - scan.spacing**2, 0)) / 2
    level = scan.blurred(lacking, np.maximum(np.floor(every_mm / scan.spacing + 0.25), 1))
    return level.holding(normalised(level, WINDOW_MM))
