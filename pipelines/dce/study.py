"""A time series made ready: its bolus found, its motion corrected, its curves on one clock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from numpy.typing import NDArray
from scipy import ndimage

from pipelines.contract import Scan, TimeSeries
from pipelines.dce.curves import (
    Protocol,
    before_bolus,
    enhancement,
    find_bolus,
    muscle_level,
    strong_rise,
)
from pipelines.dce.local_motion import follow
from pipelines.dce.motion import correct_motion
from pipelines.dce.regions import SURROUNDINGS_MM
from pipelines.dce.shapes import around
from pipelines.dce.study_svm import Patch
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import Bools, Box, Floats, index_to_patient

SHOWN_AFTER_SECONDS = 90
WORKING_MM = 1.4  # finer voxels add noise and time
BRIGHT = 3  # times muscle


@dataclass(frozen=True, eq=False)
class View:
    """A `patch`, which holds one in `steps` of the voxels in a `crop` of a scan of that `shape`."""

    patch: Patch
    crop: Box
    shape: tuple[int, ...]
    steps: NDArray[np.int_]
    motion_mm: float

    def on_scan(self, mask: Bools) -> Bools:
        whole = np.zeros(self.shape, bool)
        size, values = whole[self.crop].shape, mask.astype(np.float32)
        spread = ndimage.affine_transform(values, 1 / self.steps, 0, size, order=1, mode="nearest")
        whole[self.crop] = spread > 0.49
        return whole


@dataclass(frozen=True, eq=False)
class Study:
    """Its `signals`, a (z, y, x) array a frame, are moved onto the `reference`, the scan `shown`.

    A frame that did not move is the series' own, and no copy.
    """

    signals: Sequence[Floats]
    seconds: Floats
    rise: Floats
    muscle: float
    bolus: float
    reference: int
    shown: Scan
    motion_mm: float
    still: bool

    @classmethod
    def prepare(cls, series: TimeSeries, still: bool = False) -> Study | None:
        """None if no contrast arrives. `still` leaves out all motion correction."""
        signals = [sitk.GetArrayViewFromImage(each.image) for each in series.frames]
        seconds = np.array(series.seconds)
        moved = 0.0
        rise, muscle = strong_rise(signals), muscle_level(signals)
        if (bolus := find_bolus(rise, seconds, muscle)) is None:
            return None
        shown = typical_frame(signals, np.abs(seconds - bolus - SHOWN_AFTER_SECONDS))
        if not still:
            affine = index_to_patient(series.frames[0].image)
            moved = correct_motion(signals, affine, shown, BRIGHT * muscle)
        if moved:
            rise, muscle = strong_rise(signals), muscle_level(signals)
        if (bolus := find_bolus(rise, seconds, muscle)) is None:
            return None
        return cls(
            signals=signals,
            seconds=seconds,
            rise=rise,
            muscle=muscle,
            bolus=bolus,
            reference=shown,
            shown=series.frames[shown],
            motion_mm=moved,
            still=still,
        )

    @property
    def mm(self) -> Floats:
        return np.array(self.shown.image.GetSpacing()[::-1])

    @property
    def steps(self) -> NDArray[np.int_]:
        """From the scan's voxels to those that are worked with."""
        return np.asarray(np.maximum(np.rint(WORKING_MM / self.mm), 1), int)

    def volume_of(self, frame: Floats) -> Volume:
        return Volume(torch.tensor(frame)[None], np.diag([*self.mm[::-1], 1]))

    def working(self, frame: Floats) -> Floats:
        """A frame, or a part of one, at every `steps` voxels."""
        if (self.steps == 1).all():
            return frame
        blur_mm = self.mm * (self.steps - 1) / 2
        return self.volume_of(frame).blurred(blur_mm[::-1], self.steps[::-1]).values[0].numpy()

    def curves(self, signals: Floats) -> Floats:
        """Time goes from the first axis to the last."""
        flat = signals.reshape(len(signals), -1)
        gain = Protocol.of(self.shown.facts).gain
        curves = enhancement(flat, self.seconds, self.bolus, self.muscle, gain)
        return curves.reshape(*signals.shape[1:], -1)

    def baseline(self, signals: Sequence[Floats]) -> Floats:
        """The signal before contrast, in units of muscle's."""
        early = int(np.count_nonzero(before_bolus(self.seconds, self.bolus)))
        return np.asarray(np.mean(signals[:early], 0) / self.muscle)

    def view(self, box: Bools, boxes: Bools) -> View:
        """One of the `boxes` and its surroundings, with the motion that is left there corrected."""
        crop = around(box, self.mm, SURROUNDINGS_MM)
        shifts: Floats = np.zeros((len(self.seconds), 3))
        parts = [frame[crop] for frame in self.signals]
        steps = self.steps
        if not self.still:
            scaled = (self.volume_of(each / (BRIGHT * self.muscle)) for each in parts)
            shifts = follow(scaled, self.reference)
        for index in np.flatnonzero(shifts.any(1)).tolist():
            frame = self.volume_of(self.signals[index])
            there = frame.crop(crop[::-1]).points() + frame.tensor(shifts[index, ::-1].copy())
            parts[index] = frame.at(there)[0].numpy()
        signals = [self.working(each) for each in parts]
        inside, in_any = (thinned(each[crop], steps) for each in (box, boxes))
        curves = self.curves(np.stack(signals))
        patch = Patch(curves, self.baseline(signals), inside, ~in_any, self.mm * steps)
        return View(patch, crop, box.shape, steps, float(np.linalg.norm(shifts, axis=1).max()))

    @property
    def protocol(self) -> dict[str, float | None]:
        """What a model's range is about. The frames that count are those of the uptake."""
        since = self.seconds - self.bolus
        uptake = np.diff(since)[(since[1:] > 0) & (since[:-1] < 60)]
        return {
            "frame_seconds": round(float(np.median(uptake)), 1),
            "seconds_after_bolus": round(float(since[-1])),
            "flip_degrees": self.shown.facts.get("FlipAngle"),
            "repetition_ms": self.shown.facts.get("RepetitionTime"),
            "tesla": self.shown.facts.get("MagneticFieldStrength"),
        }


def thinned(mask: Bools, steps: NDArray[np.int_]) -> Bools:
    """Every `steps` voxels, such that no part is lost."""
    grown = ndimage.maximum_filter(mask, tuple(steps))
    return np.asarray(grown[tuple(slice(None, None, step) for step in steps)])


def typical_frame(signals: Sequence[Floats], seconds_off: Floats) -> int:
    """The one that is least off, unless it caught a deep breath or a swallow.

    Among few frames the typical one may show no contrast, and then it is no substitute.
    """
    nearest = np.argsort(seconds_off, kind="stable")[:7]
    frames = np.stack([signals[index][:, ::3, ::3] for index in nearest])
    oddness = np.abs(frames - np.median(frames, 0)).mean((1, 2, 3))
    typical = int(nearest[(oddness <= 1.2 * oddness.min()).argmax()])
    return typical if seconds_off[typical] < SHOWN_AFTER_SECONDS else int(nearest[0])
