"""Find the head in a CT, and draw its structures on the scan's own grid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch import Tensor

from pipelines.ct.edges import trimmed
from pipelines.ct.network import Networks, UNet
from pipelines.ct.refine import Look, refined
from pipelines.ct.settings import MANDIBLE, PAROTIDS, Settings, other_side
from pipelines.imaging.ct_sampling import lattice, mirror_of
from pipelines.imaging.device import best_device, best_precision
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import (
    Floats,
    as_floats,
    box_of,
    centroid,
    corners,
    cropped,
    nothing_on,
    on_grid,
    overlap,
    to_index,
    upright,
    volume_cm3,
    voxels,
    widened,
)
from pipelines.imaging.morphology import drop_islands
from pipelines.imaging.scores import dice
from pipelines.imaging.softened import Softened
from pipelines.learning.loop import load_weights
from pipelines.models import Model

TISSUE_HU = -500
HEAD_RADIUS_MM = 110
PAROTID_TO_MIDLINE_MM = 56
LEAST_LOCATED_CM3 = 1.0
REFINER_WEIGHT = 0.75
BONE_HU, BONE_RAMP_HU, BONE_WEIGHT = 300, 200, 0.3
MANDIBLE_PART = 0.05  # a scan's end or a resection can leave the jaw in pieces


@dataclass(frozen=True)
class Prediction:
    """Masks are crops of the scan's grid. `seen` is the scan as the networks saw it.

    `steadiness` is the Dice between a structure and its contour on the mirrored scan.
    The `midpoint` lies between the parotids. Other glands are looked for from there.
    `outgrown` structures reach the side of the box that is searched, and may go on beyond it.
    """

    masks: Mapping[str, sitk.Image] = field(default_factory=dict)
    steadiness: Mapping[str, float] = field(default_factory=dict)
    midpoint: Floats | None = None
    outgrown: Set[str] = frozenset()
    seen: Softened | None = None

    def masks_on(self, ct: sitk.Image) -> dict[str, sitk.Image]:
        """On the whole of the scan's grid."""
        return {name: widened(mask, ct) for name, mask in self.masks.items()}


class Predictor:
    def __init__(self, networks: Networks, settings: Settings, outputs: Sequence[str]) -> None:
        self.networks = networks.eval()
        self.device = torch.device("cpu")
        self.settings, self.outputs = settings, list(outputs)

    @classmethod
    def load(cls, model: Model) -> Predictor:
        outputs = model.card.preprocessing["outputs"]
        settings = Settings.model_validate(model.card.preprocessing["settings"])
        networks = Networks(settings, len(outputs))
        load_weights(networks, model)
        return cls(networks, settings, outputs)

    def move(self) -> None:
        """To the best device, for each scan anew: the last may have had to do without the GPU."""
        self.device = best_device()
        self.networks.to(self.device)

    def warm_up(self) -> None:
        """torch prepares its convolutions for a shape the first time that it meets it."""
        self.move()
        self.chances(self.networks.segmenter, torch.zeros(self.settings.box_voxels[::-1]))

    def predict(self, ct: sitk.Image) -> Prediction:
        """A scan with no parotid in it gives no masks."""
        self.move()
        scan = Softened(ct, self.settings.blur_mm)
        midpoint = self.locate(scan)
        if midpoint is None:
            return Prediction()
        spacing = self.settings.segmenter.spacing_mm
        centre = torch.from_numpy(midpoint + self.settings.box_offset_mm).float()
        points = lattice(self.settings.box_voxels, spacing) + centre
        plain, mirrored = self.segment(scan.at(points))
        scanned = scan.covers(points).numpy()
        masks, steadiness, outgrown = {}, {}, set()
        for name, one, other in zip(self.outputs, plain, mirrored, strict=True):
            coarse = upright((one + other) / 2, spacing, points[0, 0, 0].numpy())
            masks[name] = self.draw(name, coarse, scan)
            steadiness[name] = dice((one > 0.5) & scanned, (other > 0.5) & scanned)
            if volume_cm3(masks[name]) and reaches_side(masks[name], coarse):
                outgrown.add(name)
        if all(volume_cm3(masks[name]) for name in PAROTIDS):
            midpoint = np.mean([centroid(masks[name]) for name in PAROTIDS], 0)
        return Prediction(masks, steadiness, midpoint, outgrown, scan)

    def midpoint_in(self, ct: sitk.Image) -> Floats | None:
        return self.predict(ct).midpoint

    def draw(self, name: str, coarse: sitk.Image, scan: Softened) -> sitk.Image:
        """Interpolate by cubic splines before cutting at one half, so that outlines are smooth."""
        if not (likely := box_of(coarse > 0.4, margin=4)):
            return nothing_on(scan.ct)
        coarse = coarse[likely]
        if not (box := overlap(scan.ct, corners(coarse))):
            return nothing_on(scan.ct)
        crop = as_floats(scan.ct[box])
        chance = sitk.GetArrayFromImage(sitk.Resample(coarse, crop, interpolator=sitk.sitkBSpline))
        # The networks are not trained where a scan is blank, so their answer there is void.
        tissue = voxels(crop > TISSUE_HU)
        if name in PAROTIDS:
            found = (chance > 0.4) & tissue
            if found.any():
                chance = self.refine(name, chance, crop, centroid(on_grid(found, crop)), scan)
        if name == MANDIBLE:
            chance += leaning_to_bone(crop)
        inside = ndimage.binary_fill_holes((chance > 0.5) & tissue)
        inside = trimmed(name, inside, crop)
        kept = drop_islands(inside, MANDIBLE_PART if name == MANDIBLE else 1)
        return cropped(on_grid(kept, crop))

    def refine(
        self, name: str, chance: Floats, crop: sitk.Image, middle: Floats, scan: Softened
    ) -> Floats:
        """Blend the refiner's probability for each voxel into the segmenter's."""
        offsets = lattice([self.settings.cube_voxels] * 3, self.settings.refiner.spacing_mm)
        mirror = mirror_of(name)
        centre = torch.tensor(middle).float() + mirror * torch.tensor(self.settings.cube_offset_mm)
        look = Look.at(offsets * mirror + centre, scan, self.networks.refiner)
        within = look.places_of(Volume.of(crop).points()).abs().amax(-1) < 1
        return refined(chance, crop, within, [look], weight=REFINER_WEIGHT).numpy()

    def chances(self, network: UNet, hu: Tensor) -> Floats:
        with torch.inference_mode(), best_precision(self.device):
            logits = network(hu[None, None].to(self.device))[0]
        return np.asarray(logits.float().sigmoid().cpu())

    def segment(self, hu: Tensor) -> tuple[Floats, Floats]:
        """Each structure's probability from the box as it is, and from its mirror image."""
        swapped = [self.outputs.index(other_side(name)) for name in self.outputs]
        mirrored = self.chances(self.networks.segmenter, hu.flip(2))[swapped, :, :, ::-1]
        return self.chances(self.networks.segmenter, hu), mirrored

    def locate(self, scan: Softened) -> Floats | None:
        """The point midway between the parotids."""
        if (reach := scan.reach_above(TISSUE_HU)) is None:
            return None
        spacing = np.array(self.settings.locator.spacing_mm)
        size = np.maximum(np.ceil((np.ptp(reach, axis=0) / spacing + 4) / 8) * 8, 32)
        points = lattice(size, spacing) + torch.from_numpy(reach.mean(0)).float()
        hu = scan.at(points)
        found = self.chances(self.networks.locator, hu) * (hu > TISSUE_HU).numpy()
        glands = found[[self.outputs.index(name) for name in PAROTIDS]]
        glands[glands < 0.3] = 0
        # A long scan may hold a stray response. The head is where the most evidence gathers.
        evidence = ndimage.gaussian_filter(glands.sum(0), 40 / spacing[::-1], mode="constant")
        places = points.numpy()
        head = places[np.unravel_index(evidence.argmax(), evidence.shape)]
        glands *= np.linalg.norm(places - head, axis=-1) < HEAD_RADIUS_MM + PAROTID_TO_MIDLINE_MM
        guesses = [
            np.tensordot(gland, places, 3) / gland.sum() + [inward * PAROTID_TO_MIDLINE_MM, 0, 0]
            for gland, inward in zip(glands, (-1, 1), strict=True)
            if gland.sum() * spacing.prod() / 1000 >= LEAST_LOCATED_CM3
        ]
        return np.mean(guesses, 0) if guesses else None


def leaning_to_bone(ct: sitk.Image) -> Floats:
    """The network's grid blurs the jaw's thin edges away. The scan's own HU show them."""
    hu = sitk.GetArrayViewFromImage(ct)
    return np.asarray(BONE_WEIGHT * np.clip((hu - BONE_HU) / BONE_RAMP_HU, -1, 1))


def reaches_side(mask: sitk.Image, box: sitk.Image) -> bool:
    ends = to_index(box, corners(mask))
    return bool((ends < 1).any() or (ends > np.array(box.GetSize()) - 2).any())
