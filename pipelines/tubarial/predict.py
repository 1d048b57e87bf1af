"""Draw a pair of glands with one network: slice by slice, and the left one in a mirror."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage

from pipelines.contract import Structure
from pipelines.imaging import geometry
from pipelines.imaging.device import best_device, best_precision
from pipelines.imaging.geometry import Bools, Floats, on_grid, overlap, touches_edge, voxels
from pipelines.imaging.morphology import drop_islands
from pipelines.learning.loop import load_weights
from pipelines.models import Model
from pipelines.tubarial import PLAUSIBLE_CM3, TUBARIALS
from pipelines.tubarial.network import MultiResUNet, channels_of
from pipelines.tubarial.settings import Settings
from pipelines.tubarial.slab import Slab, box_of

WIDEST_GAP_MM = 12
NOISE_MM = 1.0
SCAN_END_MM = 8


@dataclass(frozen=True)
class Slicer:
    network: MultiResUNet
    settings: Settings

    @classmethod
    def load(cls, model: Model) -> Slicer:
        settings = Settings.model_validate(model.card.preprocessing["settings"])
        network = MultiResUNet(settings)
        load_weights(network, model)
        return cls(network.eval(), settings)

    def glands(self, ct: sitk.Image, midpoint: Floats) -> list[Structure]:
        structures = []
        for name in TUBARIALS:
            slab = Slab.cut(ct, name, midpoint, self.settings)
            mask, is_cut = draw(self.chances(slab), ct, name, midpoint, self.settings)
            structures.append(Structure(name, mask, cut=is_cut, plausible_cm3=PLAUSIBLE_CM3))
        return structures

    def chances(self, slab: Slab) -> sitk.Image:
        device, pixels, found = best_device(), slab.pixels(), []
        self.network.to(device)  # each time, since one scan may have had to do without the GPU
        at_once = 1 if self.settings.whole_slices else len(slab)
        for indices in torch.arange(len(slab)).split(at_once):
            hu = torch.stack([slab.scan.at(slab.points(i, pixels)) for i in indices.tolist()])
            heights = torch.tensor([slab.height_mm(i) for i in indices.tolist()])
            with torch.inference_mode(), best_precision(device):
                logits = self.network(channels_of(hu, heights, self.settings).to(device))
            found.append(logits[:, 0].float().sigmoid().cpu())
        smooth = slab.restore(torch.cat(found)).blurred(self.settings.smoothing_mm)
        return on_grid(smooth.values[0].numpy(), slab.grid)


def draw(
    chances: sitk.Image, ct: sitk.Image, name: str, midpoint: Floats, settings: Settings
) -> tuple[sitk.Image, bool]:
    """A mask on the scan's grid, and whether the scan or the searched space may cut it off."""
    mask = np.zeros(ct.GetSize()[::-1], bool)
    if not (box := overlap(ct, box_of(name, midpoint, settings))):
        return on_grid(mask, ct), False
    bridged = bridge_gaps(chances, settings.threshold)
    likely = sitk.Resample(bridged, ct[box], useNearestNeighborExtrapolator=True)
    inside = voxels(likely > settings.threshold)
    if settings.tissue_hu:
        inside &= tissue_in(ct[box], *settings.tissue_hu)
    mask[box[::-1]] = inside = drop_islands(inside)
    gland = on_grid(mask, ct)
    return gland, touches_edge(on_grid(inside, likely)) or is_near_scan_end(gland)


def is_near_scan_end(gland: sitk.Image) -> bool:
    """A network takes a scan's end for the gland's own, and stops a slice or two short of it."""
    if not (box := geometry.box_of(gland)):
        return False
    return any(
        min(span.start, size - span.stop) * spacing < SCAN_END_MM
        for span, size, spacing in zip(box, gland.GetSize(), gland.GetSpacing(), strict=True)
    )


def tissue_in(ct: sitk.Image, lowest_hu: float, highest_hu: float) -> Bools:
    """Smoothed first, so that noise makes no pinholes."""
    sigmas = NOISE_MM / np.array(ct.GetSpacing()[::-1])
    hu = ndimage.gaussian_filter(sitk.GetArrayViewFromImage(ct), sigmas, output=np.float32)
    return np.asarray((hu > lowest_hu) & (hu < highest_hu))


def bridge_gaps(chances: sitk.Image, threshold: float) -> sitk.Image:
    """Slices that lack the gland, between two that have it, are interpolated linearly."""
    slices = sitk.GetArrayFromImage(chances)
    drawn = np.flatnonzero((slices > threshold).any((1, 2)))
    for below, above in pairwise(drawn):
        if (above - below) * chances.GetSpacing()[2] <= WIDEST_GAP_MM:
            slices[below:above] = np.linspace(slices[below], slices[above], above - below, False)
    return on_grid(slices, chances)
