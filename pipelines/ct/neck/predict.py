"""Draw the neck's organs in slabs that follow the cord down the scan."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch

from pipelines.ct.neck.settings import CORD, TUBES, NeckSettings
from pipelines.ct.network import Refiner
from pipelines.ct.refine import Look, refined
from pipelines.imaging.ct_sampling import lattice
from pipelines.imaging.device import best_device
from pipelines.imaging.geometry import (
    Bools,
    Floats,
    box_of,
    corners,
    cropped,
    index_to_patient,
    on_grid,
    overlap,
    upright,
    voxels,
)
from pipelines.imaging.margins import combine
from pipelines.imaging.morphology import drop_islands
from pipelines.imaging.softened import Softened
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


@dataclass(frozen=True)
class Slab:
    """Some organs' `chances` on the lattice of a `look`. It draws between two `heights`."""

    look: Look
    chances: Mapping[str, Floats]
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

    def predict(
        self, ct: sitk.Image, midpoint: Floats, names: Collection[str], seen: Softened | None = None
    ) -> Tracing:
        """`seen` is the scan as another model saw it, which saves blurring it again."""
        self.network.to(best_device())
        blur_mm = self.settings.blur_mm
        scan = seen if seen and seen.blur_mm == blur_mm else Softened(ct, blur_mm)
        pieces: dict[str, list[sitk.Image]] = {name: [] for name in names}
        certainty: dict[str, float] = {}
        for slab in self.slabs(scan, midpoint, names):
            for name in pieces.keys() & slab.chances.keys():
                certainty.setdefault(name, certainty_of(slab.chances[name]))
                pieces[name] += self.draw(name, slab, scan)
        return Tracing({name: largest_in(combine(ct, pieces[name])) for name in names}, certainty)

    def slabs(self, scan: Softened, midpoint: Floats, names: Collection[str]) -> Iterator[Slab]:
        """From the vertex down. The slabs after the first have only the tubes."""
        heights = corners(scan.ct)[:, 2]
        names = list({CORD, *names})
        spacing = self.settings.stage.spacing_mm
        *across, longest = self.settings.slab_voxels
        bottom = max(heights.min() - 1, midpoint[2] - CORD_END_MM)
        top = min(heights.max() + 1, midpoint[2] + VERTEX_MM)
        middle = np.add(midpoint[:2], (0, BEHIND_MM))
        context = spacing[2]
        while True:
            count = min(np.ceil(((top + context - bottom) / spacing[2] + 2) / 8) * 8, longest)
            centre = [*middle, top + context - (count - 1) * spacing[2] / 2]
            points = lattice([*across, count], spacing) + torch.tensor(centre).float()
            end = float(points[0, 0, 0, 2])
            low = bottom if end <= bottom else end + CONTEXT_MM
            look = Look.at(points, scan, self.network)
            outputs = [self.outputs.index(name) for name in names]
            chances = look.coarse(outputs) * scan.covers(points)
            slab = Slab(look, dict(zip(names, chances.numpy(), strict=True)), (low, top))
            yield slab
            cord = slab.chances[CORD][round((low - end) / spacing[2])]
            if low == bottom or cord.max() < 0.5:
                return
            middle = points[0][np.unravel_index(cord.argmax(), cord.shape)][:2].numpy()
            top = low
            context = CONTEXT_MM
            names = [name for name in names if name in TUBES]

    def further_looks(self, scan: Softened, around: Floats) -> Iterator[Look]:
        spacing = np.array(self.settings.stage.spacing_mm)
        offsets = lattice(np.ceil((np.ptp(around, 0) + LOOK_MARGIN_MM) / spacing / 8) * 8, spacing)
        for mirror, shift in LOOKS:
            centre = torch.tensor(around.mean(0) + shift).float()
            yield Look.at(offsets * torch.tensor([mirror, 1, 1]) + centre, scan, self.network)

    def draw(self, name: str, slab: Slab, scan: Softened) -> list[sitk.Image]:
        """Where the slab leaves a doubt, each of the scan's own voxels is judged."""
        coarse = upright(slab.chances[name], self.settings.stage.spacing_mm, slab.look.first)
        if not (likely := box_of(coarse > 0.3, margin=3)):
            return []
        around = corners(coarse[likely])
        if not (box := overlap(scan.ct, around)):
            return []
        crop = scan.ct[box]
        chance = sitk.GetArrayFromImage(sitk.Resample(coarse, crop))
        doubtful = torch.from_numpy((chance > UNDECIDED) & (chance < 1 - UNDECIDED))
        looks = [slab.look]
        if name == CORD:
            looks += self.further_looks(scan, around)
        judged = refined(chance, crop, doubtful, looks, self.outputs.index(name))
        return [between(slab.heights, (judged > THRESHOLDS.get(name, 0.5)).numpy(), crop)]


def between(heights: tuple[float, float], mask: Bools, grid: sitk.Image) -> sitk.Image:
    """The part of a mask from one height up to another. The array is changed."""
    *slopes, origin = index_to_patient(grid)[2]
    rows, columns = np.indices(mask.shape[1:])
    first = origin + slopes[0] * columns + slopes[1] * rows
    for index, plane in enumerate(mask):
        voxel_heights = first + slopes[2] * index
        plane &= (voxel_heights >= heights[0]) & (voxel_heights < heights[1])
    return cropped(on_grid(mask, grid))


def certainty_of(chances: Floats) -> float:
    likely, possible = (int(np.count_nonzero(chances > each)) for each in (0.8, 0.2))
    return likely / max(possible, 1)


def largest_in(mask: sitk.Image) -> sitk.Image:
    return cropped(on_grid(drop_islands(voxels(mask)), mask))
