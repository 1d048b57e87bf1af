"""raicontours' three stages, from coarse to fine, with no more of each cube than matters.

Its outlines depend on where the cubes lie, so they lie as they do without any shortcut.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pipelines.imaging.device import in_order
from pipelines.imaging.geometry import Bools, Box, holding_box
from pipelines.imported.boxes import common, moved, rescaled, shifted, sides_of, whole, widened
from pipelines.imported.grids import View
from pipelines.imported.recipe import Organ, Recipe
from pipelines.imported.tiles import Blend, Tile, blend, lay

BLOCKS = ((2, 4, 4), (1, 2, 2), (1, 1, 1))
POOLED = 8  # voxels along a side of one voxel of the network's coarsest level
LEAST_SEEN, LEAST_PRIOR = 0.05, 0.01  # probabilities
SMALL_CM3 = 5  # the first stage may miss an organ that can be smaller
LARGE_CM3 = 200  # in a brain or a lung, some voxels more or less do not matter
MARGIN = (2, 4, 4)  # voxels around what is needed
CONTEXT = 8  # voxels around what is computed, where a cube's input is cut down


@dataclass(frozen=True)
class Stage:
    """`needed` is where its answer is of use. `delicate` is where a smaller organ was seen.

    Both cover its grid, at any fineness. `ratios` are its voxels to one of the `prior`.
    """

    ask: Callable[..., Tensor]
    recipe: Recipe
    view: View
    needed: Bools
    prior: Blend | None = None
    ratios: Sequence[int] = (1, 1, 1)
    delicate: Bools | None = None

    def run(self, seen: Bools) -> Blend | None:
        """In the cubes that decide in a voxel where something was `seen`."""
        tiles = lay(self.view.shape, self.recipe.patch, self.recipe.step, seen)
        if not tiles:
            return None
        if not self.recipe.thorough:
            tiles = [replace(t, used=t.reach if self.is_delicate(t) else t.core) for t in tiles]
        with in_order(self.answer, tiles, self.view.device) as answers:
            return blend(answers, tiles, [torch.eye(size) for size in self.view.shape])

    def is_delicate(self, tile: Tile) -> bool:
        if self.delicate is None:
            return False
        return bool(self.delicate[rescaled(tile.reach, self.view.shape, self.delicate.shape)].any())

    def answer(self, tile: Tile) -> Tensor:
        """It is 0 where it is not needed. But no organ is cut off by that."""
        if self.recipe.thorough:
            return self.computed(tile, tile.used)
        box = self.needed_in(tile.used)
        values = self.computed(tile, box)
        if self.prior and self.runs_out_of(box, tile.used, values):
            return self.computed(tile, tile.used)
        answer = values.new_zeros(len(values), *sides_of(tile.used))
        answer[:, *shifted(box, tile.used)] = values
        return answer

    def needed_in(self, box: Box) -> Box:
        shape, fine = self.view.shape, self.needed.shape
        near = rescaled(common(widened(box, MARGIN), whole(shape)), shape, fine)
        found = moved(holding_box(self.needed[near], rim=0), near)
        return common(widened(rescaled(found, fine, shape), MARGIN), box)

    def runs_out_of(self, box: Box, outer: Box, values: Tensor) -> bool:
        """Whether an organ meets a face of the box that lies within the outer one."""
        faces = []
        for axis, (part, limit) in enumerate(zip(box, outer, strict=True), 1):
            if part.start > limit.start:
                faces.append(values.select(axis, 0))
            if part.stop < limit.stop:
                faces.append(values.select(axis, -1))
        labels = [label for organ in self.recipe.organs for label in organ.labels]
        return any(face[labels].max() > 0.5 for face in faces)

    def computed(self, tile: Tile, box: Box) -> Tensor:
        """The first stage, and a smaller organ's last, need all of the cube to go by."""
        given = tile.box
        if self.prior and not (self.recipe.thorough or self.is_delicate(tile)):
            inner = shifted(common(widened(box, [CONTEXT] * 3), tile.box), tile.box)
            given = moved(tuple(map(in_whole_steps, inner)), tile.box)
        image = self.view.tile(given, "replicate")
        return self.ask(image, prior=self.prior_in(given), box=shifted(box, given))

    def prior_in(self, box: Box) -> dict[int, Tensor] | None:
        """By channel, less those that have next to nothing there."""
        if self.prior is None:
            return None
        sources = [
            torch.arange(part.start, part.stop).clamp(0, size - 1) // ratio
            for part, size, ratio in zip(box, self.view.shape, self.ratios, strict=True)
        ]
        read = tuple(slice(int(each[0]), int(each[-1]) + 1) for each in sources)
        held = common(read, self.prior.box)
        values = torch.zeros(len(self.prior.values), *sides_of(read), device=self.view.device)
        values[:, *shifted(held, read)] = self.prior.values[:, *shifted(held, self.prior.box)]
        z, y, x = ((each - each[0]).to(values.device) for each in sources)
        least = 0 if self.recipe.thorough else LEAST_PRIOR
        channels = (values.amax((1, 2, 3)) > least).nonzero().flatten().tolist()
        return {n: values[n].index_select(2, x).index_select(1, y)[z] for n in channels}


def in_whole_steps(part: slice) -> slice:
    """So that the same voxels are pooled as in the whole cube."""
    return slice(part.start // POOLED * POOLED, math.ceil(part.stop / POOLED) * POOLED)


def in_stages(
    view: View, wanted: Bools, recipe: Recipe, ask: Callable[..., Tensor]
) -> Blend | None:
    """Each stage runs only the cubes in which the one before has seen something of an organ."""
    stage, seen = Stage(ask, recipe, view.in_blocks(BLOCKS[0]), wanted), wanted
    for coarse, fine in itertools.pairwise(BLOCKS):
        if (found := stage.run(seen)) is None:
            return None
        before = stage.view
        ratios = [side // finer for side, finer in zip(coarse, fine, strict=True)]
        stage = Stage(ask, recipe, view.in_blocks(fine), wanted, found, ratios)
        if recipe.thorough:
            continue
        seen = sightings(found, before, recipe.organs)
        if fine == BLOCKS[-1]:
            delicate = sightings(found, before, under(LARGE_CM3, recipe.organs))
            stage = replace(stage, needed=seen, delicate=delicate)
        else:
            zones = view.scan.to_search(each.zone_mm for each in under(SMALL_CM3, recipe.organs))
            stage = replace(stage, needed=seen | sampled(zones, before.shape))
    return stage.run(seen)


def under(cm3: float, organs: Sequence[Organ]) -> list[Organ]:
    """Those that can be so small, or whose size is not known."""
    return [organ for organ in organs if not organ.cm3 or organ.cm3[0] < cm3]


def sightings(found: Blend, view: View, organs: Sequence[Organ]) -> Bools:
    """Where it saw something of these organs, in the body and each in its zone."""
    scan, seen = view.scan, np.zeros(view.shape, bool)
    for organ in organs:
        zone = rescaled(scan.box_around(organ.zone_mm), scan.hu.shape, view.shape)
        zone = common(zone, found.box)
        for label in organ.labels:
            seen[zone] |= (found.values[label][shifted(zone, found.box)] > LEAST_SEEN).cpu().numpy()
    return seen & sampled(scan.body, view.shape)


def sampled(mask: Bools, shape: Sequence[int]) -> Bools:
    """At the centres of the voxels of another grid."""
    for axis, (old, new) in enumerate(zip(mask.shape, shape, strict=True)):
        mask = mask.take(((np.arange(new) + 0.5) * old / new).astype(int), axis)
    return mask
