"""A generated DCE study of the average head, with a tumour whose outline is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from scipy import ndimage

from agent.demo.phantoms import AIR_HU, average_head
from agent.dicom.synthetic import slices_of
from pipelines.dce import simulate
from pipelines.dce.curves import Protocol
from pipelines.imaging.geometry import bounding_box, index_to_patient, on_grid, transform, upright

TUMOUR = simulate.Kinetics((0.25, 0.6), (0.28, 0.45), (0.01, 0.05), (1.0, 1.3))
BOLUS_SECONDS = 32
CURVES = 40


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
) -> DceStudy:
    rng, seconds = np.random.default_rng(seed), np.arange(0.0, duration, frame_seconds)
    spacing = np.array([200, 200, 54]) / size
    grid = upright(np.zeros(size[::-1], bool), spacing, (-100, -110, -45))
    hu = sitk.GetArrayFromImage(sitk.Resample(average_head(), grid, defaultPixelValue=AIR_HU))
    points = transform(index_to_patient(grid), np.indices(size).T)
    x, y, _ = np.moveaxis(points, -1, 0)
    offset = (points - [rng.choice([-18, 18]), -22, -20]) / rng.uniform(11, 15, 3)
    masks = {
        "Cavity": (hu < -500) | (np.hypot(x / 6, (y + 18) / 8) < 1),
        "Vessel": np.hypot(np.abs(x) - 30, y - 8) < 5,
    }
    masks["Tumour"] = (np.linalg.norm(offset, axis=-1) < 1) & ~masks["Cavity"] & tumour
    masks["Normal"] = ~np.any(list(masks.values()), 0)
    study = simulate.Study(rng, protocol, seconds, BOLUS_SECONDS)
    signal = np.zeros((*hu.shape, len(seconds)), np.float32)
    for where, curves in (
        (masks["Normal"], study.tissue(simulate.MUSCLE, CURVES)),
        (masks["Normal"] & (hu < -25), 0.7 * study.tissue(simulate.FAT, CURVES)),
        (masks["Normal"] & (hu > 250), 0.5 * study.tissue(simulate.BRAIN, CURVES)),
        (masks["Tumour"], study.tissue(TUMOUR, CURVES)),
        (masks["Vessel"], study.vessel(CURVES)),
    ):
        signal[where] = curves[rng.integers(CURVES, size=int(where.sum()))]
    frames = []
    for frame in np.moveaxis(signal, -1, 0):
        real, imaginary = 0.05 * rng.standard_normal((2, *hu.shape), np.float32)
        blurred = ndimage.gaussian_filter(frame, (0.3, 0.6, 0.6))
        frames.append(on_grid(200 * np.hypot(blurred + real, imaginary), grid))
    tissues = {name: on_grid(mask, grid) for name, mask in masks.items()}
    return DceStudy(frames, seconds.tolist(), protocol, tissues)
