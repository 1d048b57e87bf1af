"""What shows a clinician why a tumour was drawn: the removed tissues, mean curves, and maps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from pipelines.contract import Map
from pipelines.dce.cascade import STAGES
from pipelines.dce.curves import CLOCK, FEATURES, Protocol, measures_of
from pipelines.dce.study import Study
from pipelines.dce.tumours import Searched, by_name
from pipelines.imaging.device import side_by_side
from pipelines.imaging.geometry import Bools, Floats, at_corner, on_grid

MAPS = {  # name, unit, and the factor from shares of the baseline and seconds
    "peak": ("Peak enhancement", "%", 100),
    "wash-in": ("Wash-in", "%/min", 6000),
    "wash-out": ("Wash-out", "%/min", 6000),
}


def removed_in(searched: Searched) -> dict[str, Bools]:
    left = searched.view.patch.box & ~np.any(searched.tumours, 0)
    return {tissue.name.lower(): (searched.labels == tissue) & left for tissue in STAGES}


def overlays_of(study: Study, searches: Sequence[Searched], drawn: Bools) -> dict[str, sitk.Image]:
    masks = dict[str, Bools]()
    for searched in searches:
        for name, mask in removed_in(searched).items():
            masks[name] = searched.view.on_scan(mask) | masks.get(name, False)
    return {name: on_grid(mask & ~drawn, study.shown.image) for name, mask in masks.items()}


def curves_of(study: Study, searches: Sequence[Searched]) -> dict[str, dict[float, float]]:
    """Mean curves, up to the scan's end. The removed tissues' are those of the first box."""
    scanned = CLOCK[study.seconds[-1] - study.bolus >= CLOCK].tolist()
    masks = {name: (each, each.tumours[rank]) for name, (each, rank) in by_name(searches).items()}
    masks |= {name: (searches[0], mask) for name, mask in removed_in(searches[0]).items()}
    return {
        name: dict(zip(scanned, each.view.patch.curves[mask].mean(0).tolist(), strict=False))
        for name, (each, mask) in masks.items()
        if mask.any()
    }


def maps_of(study: Study, searches: Sequence[Searched]) -> list[Map]:
    """Of the slices that were searched, as measured: the scaling for the protocol is undone."""
    ranges = [each.view.crop[0] for each in searches]
    planes = range(min(each.start for each in ranges), max(each.stop for each in ranges))
    wanted = [FEATURES.index(each) for each in MAPS]
    gain = Protocol.of(study.shown.facts).gain

    def measured(index: int) -> Floats:
        curves = study.curves(np.stack([frame[index] for frame in study.signals]))
        measures = measures_of(curves.reshape(-1, len(CLOCK)))[:, wanted].astype(np.float32)
        return np.transpose(measures.clip(0) / gain).reshape(len(wanted), *curves.shape[:2])

    maps = zip(*side_by_side(measured, planes), strict=True)
    grid, corner = study.shown.image, (0, 0, planes.start)
    return [
        Map(name, at_corner(factor * np.stack(slices), grid, corner), unit)
        for slices, (name, unit, factor) in zip(maps, MAPS.values(), strict=True)
    ]
