"""From curves to solid tumours: by the model's kinetics, an SVM of the study's own, and shape."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from pipelines.dce.cascade import Cascade, Labels, Tissue
from pipelines.dce.shapes import (
    depth_in,
    distance_to,
    local_mean,
    parts_of,
    radius_in,
    smooth,
    solid,
    vote,
    with_core,
)
from pipelines.dce.study_svm import Patch
from pipelines.imaging.geometry import Bools, Floats

LEAST_CM3 = 0.5
THINNEST_MM = 2.2  # a radius: mucosa and the blur around a vessel enhance like tumour, but are thin
SEED_MM = 6
EDGE_MM = 3.2  # voxels this near to a border hold some of both sides
SURROUNDINGS_MM = 15
ROUNDS, SETTLED_MM = 12, 0.3
EASY = 0.1  # the weight of an example that is already told apart
OFF_CENTRE = 0.01  # the weight of a place at the box's edge, against its middle
MOST_SEEDS = 4
LEAST_KINETICS, SURE = 0.5, 1  # the last machine's margin ends at 1
MOST_CLUTTER = 0.25  # of a region's volume
MOST_ALIKE = 0.4  # of the shell around it


def kinetics_of(cascade: Cascade, planes: Iterable[Floats], mm: Floats) -> tuple[Labels, Floats]:
    """Each voxel's tissue, and how like a tumour's its curve is: -2 if not at all, up to 2."""

    def appraised(curves: Floats) -> list[NDArray[Any]]:
        found = cascade.appraise(curves.reshape(-1, curves.shape[-1]))
        return [each.reshape(curves.shape[:-1]) for each in found]

    labels, likeness = map(np.stack, zip(*map(appraised, planes), strict=True))
    return labels, np.where(vote(labels == Tissue.VESSEL, mm), -2, likeness.clip(-2, 2))


def suspects(kinetics: Floats, tissue: Bools, mm: Floats) -> list[Bools]:
    """Where to look without a box, the largest first.

    Normal tissue far outweighs tumour, so only curves that leave no doubt count.
    """
    least = LEAST_CM3 * 1000 / mm.prod()
    sure = np.zeros_like(tissue)
    for part in parts_of(vote(kinetics > SURE, mm), least)[: 3 * MOST_SEEDS]:
        sure |= with_core(part, mm, tissue)
    return parts_of(solid(sure, mm, THINNEST_MM), least)


class Search:
    """The tumours in one box."""

    def __init__(self, patch: Patch, cascade: Cascade) -> None:
        self.patch = patch
        self.mm = patch.mm
        self.least = LEAST_CM3 * 1000 / patch.mm.prod()
        self.labels, self.kinetics = kinetics_of(cascade, patch.curves, patch.mm)
        self.chance = expit(2 * smooth(self.kinetics, self.mm))
        self.central = (np.exp(-8 * radius_in(patch.box, self.mm) ** 2) + OFF_CENTRE) * patch.box
        self.fillable = patch.tissue & patch.box & ~vote(self.labels == Tissue.VESSEL, self.mm)
        self.has_rival = False

    def tumours(self, most: int = MOST_SEEDS) -> list[Bools]:
        """The one nearest to the box's middle comes first. A rival that is passed over is noted."""
        found: list[Bools] = []
        taken = np.zeros_like(self.patch.box)
        for number, seed in enumerate(self.seeds(taken, most)):
            region, decision = self.grow(seed, self.patch.box & ~np.any(found, 0))
            taken |= np.isfinite(distance_to(region | seed, self.mm, EDGE_MM))
            if not self.is_like_tumour(region, number == 0):
                if not found:
                    self.has_rival = True
                continue
            if self.stands_out(region, decision):
                found.append(self.with_edge(region) & ~np.any(found, 0))
            elif not found:  # a lesser one would be taken for what the box was drawn around
                break
            else:
                self.has_rival = True
        return found

    def seeds(self, taken: Bools, most: int) -> Iterator[Bools]:
        """Balls in what enhances like tumour, and unlike all that lies outside the box.

        `taken` is read anew for each.
        """
        patch, mm = self.patch, self.mm
        others = patch.outside * (self.chance + EASY)
        decision = patch.decide(self.central * self.chance**2, others, patch.box)
        score = np.minimum(decision, self.kinetics)
        living = (smooth(score, mm) > 0) & patch.box
        whole = np.zeros_like(living)
        for part in parts_of(living, self.least / 2):
            whole |= with_core(part, mm, self.fillable)
        cores = solid(whole & ~living, mm, THINNEST_MM)
        for _ in range(most):
            depth = depth_in(whole & ~taken, mm)
            if np.count_nonzero(depth > max(THINNEST_MM, mm.min())) < self.least / 8:
                return
            promise = smooth(np.where(cores, 1, score.clip(0)) * (depth > 0), mm, EDGE_MM)
            seed = np.zeros_like(whole)
            at = (promise * self.central * (depth > THINNEST_MM)).argmax()
            seed.flat[at] = True
            seed = np.isfinite(distance_to(seed, mm, max(SEED_MM, 0.6 * float(depth.flat[at]))))
            # A dead core teaches nothing, so the rim around it comes along.
            core = ndimage.binary_propagation(seed & cores, mask=cores)
            yield (seed | np.isfinite(distance_to(core, mm, SEED_MM))) & (depth > 0)

    def grow(self, region: Bools, room: Bools) -> tuple[Bools, Floats]:
        """Learn a region against its surroundings and draw it anew, until its border rests.

        It starts small and looks only at its surroundings, so the box's size matters little.
        """
        mm = self.mm
        decision = np.zeros_like(self.chance)
        for _ in range(ROUNDS):
            distance = distance_to(region, mm, SURROUNDINGS_MM)
            near = np.isfinite(distance)
            others = near & (distance > EDGE_MM)
            # What was last mistaken for the region teaches most.
            hard = others * (EASY + expit(3 * decision) * self.chance)
            decision = self.patch.decide(region * self.chance, hard, near)
            shape = (1.2 - radius_in(region, mm)).clip(-1, 0.5)
            score = smooth(np.minimum(decision, self.kinetics + 0.5) + shape, mm)
            before = region
            region = self.body_of((score > 0) & room, before)
            if not region.any() or abs(self.radius(region) - self.radius(before)) < SETTLED_MM:
                break
        return region, decision

    def body_of(self, mask: Bools, before: Bools) -> Bools:
        """The part that goes on from `before`, with its core, and without its thin arms."""
        mask = ndimage.binary_propagation(mask & before, mask=mask)
        if not mask.any():
            return mask
        mask = with_core(mask, self.mm, self.fillable)
        body = solid(mask, self.mm, max(depth_in(mask, self.mm).max() / 2, THINNEST_MM))
        return max(parts_of(body), key=lambda part: (part & before).sum(), default=body)

    def radius(self, region: Bools) -> float:
        return float(np.cbrt(region.sum() * self.mm.prod() * 3 / (4 * np.pi)))

    def is_like_tumour(self, region: Bools, is_first: bool) -> bool:
        """The box vouches for one tumour. A further one has to leave no doubt."""
        voxels, kinetics = (self.least, LEAST_KINETICS) if is_first else (2 * self.least, SURE)
        return bool(
            region.sum() >= voxels
            and np.average(self.kinetics[region], weights=self.chance[region]) > kinetics
        )

    def stands_out(self, region: Bools, decision: Floats) -> bool:
        """Whether the study's own SVM can tell a region from its surroundings."""
        distance = distance_to(region, self.mm, SURROUNDINGS_MM)
        alike = (decision > 0) & (self.kinetics > 0) & (distance > EDGE_MM)
        # Solid look-alikes may be nodes, or the tumour's rest. Scattered ones are normal tissue.
        lumps = solid(vote((decision > 0) | region, self.mm), self.mm, EDGE_MM)
        clutter = (alike & ~lumps).sum() / region.sum()
        shell = (distance > EDGE_MM) & (distance <= 2 * EDGE_MM)
        return bool(clutter < MOST_CLUTTER and alike[shell].sum() < MOST_ALIKE * shell.sum())

    def with_edge(self, region: Bools) -> Bools:
        """Put the border halfway between the signals on its two sides, as they are locally."""
        mm = self.mm
        signals = np.exp(self.patch.features)
        depth, distance = depth_in(region, mm), distance_to(region, mm, 2 * EDGE_MM)
        inner = local_mean(signals, depth.clip(0, EDGE_MM) ** 2 * self.chance, mm, EDGE_MM)
        outer = local_mean(signals, np.isfinite(distance) & (distance > THINNEST_MM), mm, EDGE_MM)
        is_inner = np.square(signals - inner).sum(-1) < np.square(signals - outer).sum(-1)
        kept = (depth > THINNEST_MM) | (is_inner & (distance <= EDGE_MM) & self.patch.box)
        kept = ndimage.binary_propagation(kept & region, mask=vote(kept, mm) & self.patch.box)
        return with_core(kept, mm, self.fillable) if kept.any() else region
