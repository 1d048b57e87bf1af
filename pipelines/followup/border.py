"""Measure how far a gland's border has receded where its neighbours have stayed in place.

Registration follows tissue that moves. It misses gland that is replaced where it stood, which is
often less than a pixel deep. So the follow-up is modelled from the baseline: the gland takes a new
brightness, and its border moves by a depth that varies smoothly, giving way to the fat that the
baseline shows around it. That depth is fitted together with a last small warp. It starts at zero
and may take either sign, so an unchanged gland keeps its volume.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from pipelines.imaging.fields import Volume
from pipelines.registration.bspline import Spline, Table, minimise, sublattice
from pipelines.registration.reading import Reader

DEPTH_STEP_MM = 0.8
DEPTHS_MM = DEPTH_STEP_MM * np.arange(-1, 4)
CORE_MM, AROUND_MM = 1.2, 7.0
DENOISE_MM = 0.5
OUTLINE_BLUR_MM = 0.5  # the scan's own blur, and the play in a drawn outline
DISTINCT = 0.15  # a tissue is not the gland if it is brighter or darker by this share
LEAST_FAT_SHARE = 0.15
ALIKE_SLICES = 0.88  # the ratio of two thicknesses
STEPS, SAMPLES = 45, 8000
STIFFNESS, EVEN_DEPTH, EVEN_SHADING = 3.0, 1e-4, 1e-2
# What each of the fit's global numbers may change by in a step: the depth in mm, the curve
# between the scans' intensities, their blur in and across slices, and the gland's texture and
# brightness.
GLOBAL_STRIDES = (0.1, 0.005, 0.01, 0.02, 0.05, 0.05, 0.05, 0.005)


@dataclass(frozen=True, eq=False)
class Gland:
    """A gland's surroundings on the follow-up's grid; tensors of shape (z, y, x).

    `warped_baseline` is the baseline as it would look now, `share` is how much of each voxel is
    gland, and `depth` is the distance in mm inside the baseline's border.
    """

    scan: Volume
    warped_baseline: Tensor
    share: Tensor
    depth: Tensor


def depth_inside(mask: Volume) -> Volume:
    """The signed distance to a mask's border, which lies half a pixel beyond its last centres."""
    inside = mask.values[0].cpu().numpy() > 0.5
    spacing = mask.spacing[::-1]
    within, beyond = (ndimage.distance_transform_edt(side, spacing) for side in (inside, ~inside))
    half = spacing.min() / 2
    return mask.holding(mask.tensor(np.where(inside, within - half, half - beyond))[None])


def in_plane(volume: Volume, mm: float) -> Tensor:
    """A blur along the axes whose voxels are fine enough for it."""
    return volume.blurred(np.where(volume.spacing < 4 * mm, mm, 0)).values


def through_slices(points: Volume, baseline: Volume) -> list[Tensor]:
    """The points at which to read the baseline, for the mean over each of the follow-up's slices.

    A thick slice that is read at its middle alone takes all of a gland's end, or none of it.
    """
    step = points.values.diff(dim=1).mean((1, 2, 3), keepdim=True)
    along = step.flatten().cpu().numpy()
    finer = float(np.linalg.norm(along @ baseline.affine[:3, :3]) / (along @ along))
    if finer > ALIKE_SLICES:
        return [points.values]
    offset = step * min((1 - finer**2) ** 0.5 / 3, 1 / 4)
    return [points.values - offset, points.values + offset]


def propagate_gland(scan: Volume, baseline: Volume, depth: Volume, points: Volume) -> Gland:
    """The gland as registration alone gives it, with the two scans' shading matched."""
    both = baseline.holding(torch.cat([baseline.values, depth.values, (depth.values > 0).float()]))
    there = torch.stack(through_slices(points, baseline)).movedim(1, -1)
    values, depths, shares = both.at(there)
    warped = values.mean(0)
    inside = depths.mean(0)
    share = (shares * both.covers(there)).mean(0)
    around = (inside > -AROUND_MM) & (inside < -CORE_MM)
    sums = scan.holding(torch.stack([scan.values[0] * warped, warped * warped]) * around)
    product, energy = sums.blurred(14).values + 1e-7
    return Gland(scan.holding(scan.values * energy / product), warped, share, inside)


def fat_level(baseline: Volume, depth: Tensor, gland: float) -> float:
    """The level of the fat next to the gland: bright, or dark where it is suppressed."""
    around = in_plane(baseline, 0.8)[(depth < -1) & (depth > -AROUND_MM)]
    brighter = around[around > gland * (1 + DISTINCT)]
    darker = around[around < gland * (1 - DISTINCT)]
    fat = brighter if len(brighter) > LEAST_FAT_SHARE * len(around) else darker
    return float(fat.median()) if len(fat) else gland


class BorderModel:
    """Predicts a follow-up from the baseline and the numbers being fitted."""

    def __init__(
        self, propagated: Gland, baseline: Volume, depth: Volume, points: Volume, lost: Tensor
    ) -> None:
        core = depth.values > min(CORE_MM, float(depth.values.max()) / 2)
        self.level = float(baseline.values[core].median())
        self.fat = fat_level(baseline, depth.values, self.level)
        # At the border a voxel holds its neighbours too, so the gland's part is taken from within.
        total, weight = (
            baseline.holding(torch.cat([baseline.values * core, core])).blurred(3).values
        )
        tissue = torch.where(core, baseline.values, (total + 1e-4 * self.level) / (weight + 1e-4))
        ramp = (depth.values - depth.tensor(DEPTHS_MM)[:, None, None, None]) / depth.spacing.min()
        smooth = baseline.holding(in_plane(baseline, DENOISE_MM))
        channels = [
            smooth.values,
            smooth.values - in_plane(smooth, 1),
            smooth.values - smooth.blurred(np.where(smooth.spacing < 2, 0, 2)).values,
            in_plane(baseline.holding(tissue), DENOISE_MM),
            in_plane(depth.holding((ramp + 0.5).clamp(0, 1)), OUTLINE_BLUR_MM),
        ]
        self.baseline = Reader(baseline.holding(torch.cat(channels)))
        scan = propagated.scan
        self.observed = in_plane(scan, DENOISE_MM)
        counted = (propagated.depth > -AROUND_MM) & baseline.covers(points.values.movedim(0, -1))
        counted &= ~lost
        self.known = Table(self.observed, counted[None].float(), points.values)
        deep = (propagated.depth >= min(2, float(propagated.depth.max()) / 2)) & ~lost
        self.brightening = float(
            (scan.values[0] - propagated.warped_baseline)[deep].mean().nan_to_num()
        )
        self.splines = Spline(scan, 10), Spline(scan, 12), Spline(scan, 20)
        self.strides = scan.tensor(GLOBAL_STRIDES)
        self.ranks = scan.tensor(range(len(DEPTHS_MM) - 1))[:, None]

    def fields(self, fitted: Sequence[Tensor], indices: Sequence[Tensor] | None = None) -> Tensor:
        """The shift, the local depth and two shadings, as (6, count)."""
        pairs = zip(self.splines, fitted, strict=False)
        return torch.cat([spline.field(knots, indices) for spline, knots in pairs]).flatten(1)

    def predict(self, points: Tensor, fields: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """At (3, count) points: the expected intensities, and the gland's share of each voxel."""
        shift, local_depth, *shading = fields.split([3, 1, 1, 1])
        depth, offset, gain, curve, blur, slice_blur, texture, brighter = numbers * self.strides
        sampled, _ = self.baseline.at(points + shift)
        before, detail, slice_detail, tissue, shares = sampled.split([1, 1, 1, 1, len(DEPTHS_MM)])
        passed = ((depth + local_depth - DEPTHS_MM[0]) / DEPTH_STEP_MM - self.ranks).clamp(0, 1)
        share = shares[0] + (shares.diff(dim=0) * passed).sum(0)
        gland = self.level + self.brightening + brighter + shading[1]
        gland = gland + (tissue - self.level) * (0.7 + texture)
        # Take the whole gland out, leaving fat; then put back what remains of it.
        after = before + shares[1] * (self.fat - tissue) + share * (gland - self.fat)
        after = after + blur * detail + slice_blur * slice_detail
        after = after + offset + after * (gain + curve * (after - self.level))
        return (after * (1 + shading[0]))[0], share


def fit_border(
    propagated: Gland, baseline: Volume, depth: Volume, points: Volume, lost: Tensor
) -> Gland:
    """What is known to be `lost` is left out, or it would pass for the gland's new brightness."""
    model = BorderModel(propagated, baseline, depth, points, lost)
    rng = np.random.default_rng(0)

    def loss(*fitted: Tensor) -> Tensor:
        indices = sublattice(propagated.scan, SAMPLES, rng)
        known = model.known.at(indices)
        counted = known[1].nonzero()[:, 0]
        known, fields = (
            each.index_select(1, counted) for each in (known, model.fields(fitted, indices))
        )
        expected, _ = model.predict(known[2:], fields, fitted[3])
        return (
            functional.huber_loss(expected, known[0], reduction="sum", delta=0.08)
            / max(len(counted), 1)
            + STIFFNESS * model.splines[0].bending(fitted[0])
            + EVEN_DEPTH * fitted[1].square().mean()
            + EVEN_SHADING * fitted[2].square().mean()
        )

    knots = [spline.zeros(count) for spline, count in zip(model.splines, (3, 1, 2), strict=True)]
    starts = [*knots, torch.zeros_like(model.strides)]
    fitted = minimise(loss, starts, (0.12, 0.12, 0.006, 1), STEPS)
    fields = model.fields(fitted)
    planes = through_slices(points, baseline)
    found = [torch.stack(model.predict(each.flatten(1), fields, fitted[3])) for each in planes]
    expected, share = torch.stack(found).mean(0).view(2, *propagated.share.shape)
    share = share * baseline.covers(points.values.movedim(0, -1))
    return Gland(propagated.scan.holding(model.observed), expected, share, propagated.depth)
