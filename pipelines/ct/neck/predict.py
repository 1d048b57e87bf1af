"""Draw the neck's organs in slabs that follow the cord down the scan."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor

from pipelines.ct.neck.settings import CORD, TUBES, NeckSettings
from pipelines.ct.network import Refiner
from pipelines.imaging.ct_sampling import AIR_HU, DENSEST_HU, Field, lattice, soften
from pipelines.imaging.device import best_device, best_precision
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import (
    Floats,
    box_of,
    corners,
    cropped,
    in_one_box,
    nothing_on,
    on_grid,
    overlap,
    upright,
    voxels,
)
from pipelines.imaging.morphology import drop_islands
from pipelines.learning.loop import load_weights
from pipelines.models import Model

# From the point between the parotids: to the middle of the first slab, to the highest vertex, and
# to where the cord ends, at the first lumbar vertebra.
BEHIND_MM, VERTEX_MM, CORD_END_MM = 12, 195, 470
CONTEXT_MM = 24  # a slab's ends see too little, so its neighbours draw there
# A strided network's answer shifts with its grid, which shows on a thin organ. So the cord is
# looked at again on grids that are mirrored or not, and moved by these millimetres.
LOOKS = ((-1, (1.5, 4.5, 1.5)), (1, (4.5, 1.5, -1.5)), (-1, (-3, -3, 3)), (1, (-1.5, -4.5, 4.5)))
LOOK_MARGIN_MM = (50, 50, 10)
UNDECIDED = 0.03
THRESHOLDS = {CORD: 0.4}  # clinics differ on its width, and too wide is the safe error
DENOISE_MM, SMOOTHING_MM = 0.6, 1.0


@dataclass(frozen=True)
class Slab:
    """The network's `maps` and `chances` at some `points`. It draws between two `heights`."""

    points: Tensor
    maps: Tensor
    chances: Floats
    heights: tuple[float, float]


@dataclass(frozen=True)
class Tracing:
    """Masks are crops of the scan's grid, each the largest piece that was found.

    `certainty` is the share of a structure's possible voxels that are very likely.
    """

    masks: Mapping[str, sitk.Image]
    certainty: Mapping[str, float]


class Tracer:
    def __init__(self, network: Refiner, settings: NeckSettings, outputs: Collection[str]) -> None:
        self.network = network.eval().to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
        self.settings, self.outputs = settings, list(outputs)

    @classmethod
    def load(cls, model: Model) -> Tracer:
        outputs = model.card.preprocessing["outputs"]
        settings = NeckSettings.model_validate(model.card.preprocessing["settings"])
        network = Refiner(settings.stage.widths, settings.windows_hu, len(outputs))
        load_weights(network, model)
        return cls(network, settings, outputs)

    def predict(self, ct: sitk.Image, midpoint: Floats, names: Collection[str]) -> Tracing:
        self.network.to(best_device())
        scan = Field(soften(ct, self.settings.blur_mm), AIR_HU)
        slabs = self.slabs(scan, corners(ct)[:, 2], midpoint)
        head = next(slabs)
        pieces = {name: self.draw(name, head, scan, ct) for name in names}
        for slab in slabs:
            for name in pieces.keys() & TUBES:
                pieces[name] += self.draw(name, slab, scan, ct)
        return Tracing(
            {name: joined(its) if its else nothing_on(ct) for name, its in pieces.items()},
            {name: certainty_of(head.chances[self.outputs.index(name)]) for name in names},
        )

    def slabs(self, scan: Field, heights: Floats, midpoint: Floats) -> Iterator[Slab]:
        spacing, (*across, longest) = self.settings.stage.spacing_mm, self.settings.slab_voxels
        bottom = max(heights.min() - 1, midpoint[2] - CORD_END_MM)
        top = min(heights.max() + 1, midpoint[2] + VERTEX_MM)
        middle, context = np.add(midpoint[:2], (0, BEHIND_MM)), spacing[2]
        while True:
            count = min(np.ceil(((top + context - bottom) / spacing[2] + 2) / 8) * 8, longest)
            centre = [*middle, top + context - (count - 1) * spacing[2] / 2]
            points = lattice([*across, count], spacing) + torch.tensor(centre).float()
            end = float(points[0, 0, 0, 2])
            low = bottom if end <= bottom else end + CONTEXT_MM
            yield (slab := self.survey(scan, points, (low, top)))
            cord = slab.chances[self.outputs.index(CORD), round((low - end) / spacing[2])]
            if low == bottom or cord.max() < 0.5:
                return
            middle = points[0][np.unravel_index(cord.argmax(), cord.shape)][:2].numpy()
            top, context = low, CONTEXT_MM

    @torch.inference_mode()
    def survey(self, scan: Field, points: Tensor, heights: tuple[float, float]) -> Slab:
        device = best_device()
        with best_precision(device):
            maps = self.network.maps_of(scan.at(points)[None, None].to(device))
        logits = self.network.logits_of(maps.flatten(2), maps[:, -1].flatten(1))
        chances = logits[0].sigmoid().unflatten(1, points.shape[:3]).cpu() * scan.covers(points)
        return Slab(points, maps, chances.numpy(), heights)

    def further_looks(self, scan: Field, slab: Slab, around: Floats) -> Iterator[Slab]:
        spacing = np.array(self.settings.stage.spacing_mm)
        offsets = lattice(np.ceil((np.ptp(around, 0) + LOOK_MARGIN_MM) / spacing / 8) * 8, spacing)
        for mirror, shift in LOOKS:
            centre = torch.tensor(around.mean(0) + shift).float()
            yield self.survey(scan, offsets * torch.tensor([mirror, 1, 1]) + centre, slab.heights)

    @torch.inference_mode()
    def draw(self, name: str, slab: Slab, scan: Field, ct: sitk.Image) -> list[sitk.Image]:
        """Where the slab leaves a doubt, each of the scan's own voxels is judged."""
        output, origin = self.outputs.index(name), slab.points[0, 0, 0].numpy()
        coarse = upright(slab.chances[output], self.settings.stage.spacing_mm, origin)
        if not (likely := box_of(coarse > 0.3, margin=3)):
            return []
        if not (box := overlap(ct, around := corners(coarse[likely]))):
            return []
        sharp = Volume.of(crop := ct[box])
        chance = torch.from_numpy(sitk.GetArrayFromImage(sitk.Resample(coarse, crop)))
        points, doubtful = sharp.points(), (chance - 0.5).abs() < 0.5 - UNDECIDED
        hu = sharp.blurred(DENOISE_MM).values[0].clamp(AIR_HU, DENSEST_HU)
        looks = [slab, *(self.further_looks(scan, slab, around) if name == CORD else ())]
        judged = [self.judge(look, points[doubtful], hu[doubtful])[output] for look in looks]
        chance[doubtful] = torch.stack(judged).mean(0)
        chance = sharp.holding(chance[None]).blurred(SMOOTHING_MM).values[0]
        chance *= (points[..., 2] >= slab.heights[0]) & (points[..., 2] < slab.heights[1])
        return [on_grid((chance > THRESHOLDS.get(name, 0.5)).numpy(), crop)]

    def judge(self, slab: Slab, points: Tensor, hu: Tensor) -> Tensor:
        first, last = slab.points[0, 0, 0], slab.points[-1, -1, -1]
        places = (2 * points - first - last) / (last - first)
        inputs = (each[None].to(slab.maps.device) for each in (places, hu))
        logits: Tensor = self.network.logits_at(slab.maps, *inputs)
        return logits[0].sigmoid().cpu()


def certainty_of(chances: Floats) -> float:
    likely, possible = (int(np.count_nonzero(chances > each)) for each in (0.8, 0.2))
    return likely / max(possible, 1)


def joined(pieces: list[sitk.Image]) -> sitk.Image:
    whole = cropped(reduce(lambda one, other: sitk.Or(*in_one_box(one, other)), pieces))
    return cropped(on_grid(drop_islands(voxels(whole)), whole))
