"""From a baseline and a follow-up to the follow-up's glands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch import Tensor

from pipelines.contract import Baseline, Code, Finding, Outcome, Result, Scan, Structure
from pipelines.followup import Steps
from pipelines.followup.border import Gland, depth_inside, fit_border, propagate_gland
from pipelines.followup.change import noise_of, resized, weigh
from pipelines.followup.classify import MARGIN_MM, classify, lost_parts
from pipelines.imaging.device import best_device, side_by_side
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import Bools, bounding_box, corners, on_grid, volume_cm3
from pipelines.imaging.morphology import drop_islands
from pipelines.imaging.normalise import scaled
from pipelines.quality import hold
from pipelines.registration import rigid
from pipelines.registration.deformable import Warp, register, surround
from pipelines.registration.masks import fullest
from pipelines.registration.record import record_of
from pipelines.registration.same_person import likeness, middle_of
from pipelines.registration.soundness import T2_TO_T2

PLAUSIBLE_CHANGE = (0.35, 1.35)
LEAST_PART = 0.1  # of the gland's largest piece: an accessory lobe may be drawn apart


def contour(scans: Sequence[Scan], baseline: Baseline, steps: Steps) -> Result:
    device = best_device()
    moving = scaled(Volume.of(baseline.scan.image, device))
    volumes = {scan: scaled(Volume.of(scan.image, device)) for scan in scans}
    scan = scans[0]
    if len(scans) > 1:
        scan = max(scans, key=lambda each: rigid.search(volumes[each], moving)[0])
    reach = {name: corners(mask[bounding_box(mask)]) for name, mask in baseline.masks.items()}
    around = np.concatenate(list(reach.values()))
    warp = register(volumes[scan], moving, around)
    if warp is None:
        message = "The scan does not reach the glands, or shows another body part or person."
        return Result(findings=[Finding(message, Outcome.SKIPPED, Code.NOTHING_DRAWN)])

    fixed = volumes[scan].crop(warp.box)

    def gland(name: str) -> Structure:
        drawn = baseline.masks[name]
        mask = np.zeros(scan.image.GetSize()[::-1], bool)
        near = surround(moving, reach[name], MARGIN_MM + 2)
        assert near is not None
        mask[warp.box[::-1]], margin = follow(fixed, moving.crop(near), drawn[near], warp, steps)
        before = volume_cm3(drawn)
        low, high = (round(before * share, 1) for share in PLAUSIBLE_CHANGE)
        is_partial = name in baseline.partial
        return Structure(
            name,
            on_grid(mask, scan.image),
            main=name.startswith("Parotid"),
            cut=is_partial,
            plausible_cm3=(low, high),
            baseline_cm3=None if is_partial else before,
            change_margin=None if is_partial else margin,
        )

    def person() -> Finding:
        alike = likeness(volumes[scan], moving, warp.rigid, middle_of(moving, around))
        return T2_TO_T2.finding_on_person(alike)

    work: list[Callable[[], Any]] = [partial(gland, name) for name in baseline.masks]
    work += [person, partial(record_of, warp, baseline.scan)]
    *structures, finding, record = side_by_side(operator.call, work)
    findings = [finding, *appraise(warp, scan, baseline)]
    return Result(structures, findings, drawn_on=scan, registration=record)


def follow(
    fixed: Volume, baseline: Volume, drawn: sitk.Image, warp: Warp, steps: Steps
) -> tuple[Bools, float | None]:
    """One gland, within the warp's box, and the margin of its change in percentage points."""
    found = np.zeros(fixed.values.shape[1:], bool)
    mask = Volume.of(drawn, fixed.values.device)
    sparse = warp.points.values[:, :, ::2, ::2].movedim(0, -1)
    landed = (mask.at(sparse, "zeros")[0] > 0.5).cpu().numpy()
    if not landed.any():
        return found, None
    box = surround(fixed, fixed.points()[:, ::2, ::2].cpu().numpy()[landed], MARGIN_MM)
    assert box is not None
    depth = depth_inside(mask)
    points = warp.points.crop(box)
    gland = propagate_gland(fixed.crop(box), baseline, depth, points)
    share = gland.scan.holding(refine(gland, baseline, depth, points, steps)[None])
    kept = found[box[::-1]] = tidied(fullest(share.values[0]))
    if not (steps.weigh and kept.any()):
        return found, None
    before = 1000 * volume_cm3(drawn) / float(fixed.spacing.prod())
    change = weigh(float(kept.sum()) / before - 1, noise_of(share, warp.match))
    found[box[::-1]] = tidied(resized(kept, share, round(before * (1 + change.likeliest))))
    return found, 100 * change.margin


def refine(gland: Gland, baseline: Volume, depth: Volume, points: Volume, steps: Steps) -> Tensor:
    """The gland's share of each voxel, after the steps that see what registration cannot."""
    lost = torch.zeros_like(gland.share, dtype=torch.bool)
    if steps.classify and steps.only_changes:
        lost = lost_parts(gland)
    if steps.fit_border:
        gland = fit_border(gland, baseline, depth, points, lost)
    if steps.classify and not steps.only_changes:
        return classify(gland)
    return gland.share * ~lost


def tidied(mask: Bools) -> Bools:
    return drop_islands(ndimage.binary_fill_holes(mask), LEAST_PART)


def appraise(warp: Warp, scan: Scan, baseline: Baseline) -> Iterator[Finding]:
    yield T2_TO_T2.finding_on_warp(warp)
    stated = [each.facts.get("fat_suppressed") for each in (scan, baseline.scan)]
    if warp.fat_differs or (None not in stated and stated[0] != stated[1]):
        yield hold(
            Code.UNUSUAL_INPUT,
            "Fat suppression seems to differ between the two visits. Check the contours.",
        )
    for name in sorted(baseline.partial):
        note = f"{name} is only partly drawn on the baseline, so no change is given."
        yield Finding(note, code=Code.STRUCTURE_CUT, structures=(name,))
