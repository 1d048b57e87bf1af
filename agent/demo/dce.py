"""A generated DCE study of the average head, with a tumour whose outline is known."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from scipy import ndimage

from agent.demo.phantoms import AIR_HU, average_head
from agent.dicom.write.synthetic import slices_of
from pipelines.dce import simulate
from pipelines.dce.curves import Protocol
from pipelines.imaging.geometry import bounding_box, index_to_patient, on_grid, transform, upright

TUMOUR = simulate.Kinetics((0.25, 0.6), (0.28, 0.45), (0.01, 0.05), (1.0, 1.3))
BOLUS_SECONDS = 32
CURVES = 40
# Two halves that differ; a necrotic core; the same with an open rim; glands and mucosa; breathing.
Complication = Literal["mixed", "rim", "open rim", "glands", "breathing"]
SLOW_TUMOUR = simulate.Kinetics((0.13, 0.2), (0.4, 0.55), (0.005, 0.02), (1.2, 1.5))
SALIVARY = simulate.Kinetics((0.3, 0.6), (0.22, 0.3), (0.03, 0.06), (0.65, 0.8))
BREATH_MM = (0, 5, 6)


@dataclass(frozen=True)
class DceStudy:
    frames: Sequence[sitk.Image]
    seconds: Sequence[float]
    protocol: Protocol
    tissues: dict[str, sitk.Image]

    @property
    def box(self) -> sitk.Image:
        mask = self.tissues["Tumour"] * 0
        columns, rows, _ = bounding_box(self.tissues["Tumour"], margin=7)
        mask[columns, rows, 1:-1] = 1
        return mask

    @property
    def attributes(self) -> dict[str, Any]:
        return {
            "FlipAngle": self.protocol.flip_degrees,
            "RepetitionTime": self.protocol.repetition_ms,
            "MagneticFieldStrength": self.protocol.tesla,
        }

    def series(self, **attributes: Any) -> list[list[Dataset]]:
        """A series for each time point, as Siemens scanners send them."""
        start = datetime(2000, 1, 1, 9, 30)
        return [
            slices_of(
                frame,
                "MR",
                **{
                    "ScanningSequence": "GR",
                    "EchoTime": 1.5,
                    "SeriesNumber": 10 + number,
                    "AcquisitionNumber": number,
                    "AcquisitionTime": f"{start + timedelta(seconds=at):%H%M%S.%f}",
                }
                | self.attributes
                | attributes,
            )
            for number, (frame, at) in enumerate(zip(self.frames, self.seconds, strict=True), 1)
        ]


def dce_study(
    seed: int = 0,
    frame_seconds: float = 10,
    duration: float = 240,
    protocol: Protocol = Protocol(),  # noqa: B008  (it is frozen)
    tumour: bool = True,
    size: tuple[int, int, int] = (96, 96, 12),
    hard: Collection[Complication] = (),
) -> DceStudy:
    rng = np.random.default_rng(seed)
    seconds = np.arange(0.0, duration, frame_seconds)
    spacing = np.array([200, 200, 54]) / size
    grid = upright(np.zeros(size[::-1], bool), spacing, (-100, -110, -45))
    hu = sitk.GetArrayFromImage(sitk.Resample(average_head(), grid, defaultPixelValue=AIR_HU))
    points = transform(index_to_patient(grid), np.indices(size).T)
    x, y, _ = np.moveaxis(points, -1, 0)
    centre = np.array([rng.choice([-18, 18]), -22, -20])
    offset = (points - centre) / rng.uniform(11, 15, 3)
    radius = np.linalg.norm(offset, axis=-1)
    masks = {
        "Cavity": (hu < -500) | (np.hypot(x / 6, (y + 18) / 8) < 1),
        "Vessel": np.hypot(np.abs(x) - 30, y - 8) < 5,
    }
    masks["Tumour"] = (radius < 1) & ~masks["Cavity"] & tumour
    masks["Normal"] = ~np.any(list(masks.values()), 0)
    study = simulate.Study(rng, protocol, seconds, BOLUS_SECONDS)
    signal = np.zeros((*hu.shape, len(seconds)), np.float32)
    layers = [
        (masks["Normal"], study.tissue(simulate.MUSCLE, CURVES)),
        (masks["Normal"] & (hu < -25), 0.7 * study.tissue(simulate.FAT, CURVES)),
        (masks["Normal"] & (hu > 250), 0.5 * study.tissue(simulate.BRAIN, CURVES)),
        (masks["Tumour"], study.tissue(TUMOUR, CURVES)),
        (masks["Vessel"], study.vessel(CURVES)),
    ]
    if "glands" in hard:
        gland = np.linalg.norm(np.abs(points) - np.abs(centre) - [20, 4, 0], axis=-1) < 12
        lining = ndimage.binary_dilation(masks["Cavity"]) & (np.hypot(x, y + 18) < 25)
        layers.append((masks["Normal"] & gland, study.tissue(SALIVARY, CURVES)))
        layers.append((masks["Normal"] & lining, study.tissue(simulate.MUCOSA, CURVES)))
    if "mixed" in hard:
        half = offset @ [0.3, 0.9, 0.3] > 0
        layers.append((masks["Tumour"] & half, study.tissue(SLOW_TUMOUR, CURVES)))
    if "rim" in hard or "open rim" in hard:
        opening = (offset[..., 1] > 0.75 * radius) & ("open rim" in hard)
        necrotic = masks["Tumour"] & ((radius < 0.7) | opening)
        layers.append((necrotic, study.tissue(simulate.NECROSIS, CURVES)))
    for where, curves in layers:
        signal[where] = curves[rng.integers(CURVES, size=int(where.sum()))]
    frames = []
    breaths = study.breaths() if "breathing" in hard else np.zeros_like(seconds)
    # The throat moves, and the rest of the head does not.
    throat = np.clip(2.5 - np.linalg.norm(points - centre, axis=-1) / 22, 0, 1)
    reach = np.multiply.outer((BREATH_MM / spacing)[::-1], throat)
    for rested, breath in zip(np.moveaxis(signal, -1, 0), breaths, strict=True):
        frame = rested
        if breath:
            there = np.indices(hu.shape) + breath * reach
            frame = ndimage.map_coordinates(rested, there, order=1, mode="nearest")
        real, imaginary = 0.05 * rng.standard_normal((2, *hu.shape), np.float32)
        blurred = ndimage.gaussian_filter(frame, (0.3, 0.6, 0.6))
        frames.append(on_grid(200 * np.hypot(blurred + real, imaginary), grid))
    tissues = {name: on_grid(mask, grid) for name, mask in masks.items()}
    return DceStudy(frames, seconds.tolist(), protocol, tissues)
