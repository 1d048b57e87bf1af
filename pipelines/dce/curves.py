"""From a study's signals to enhancement curves on one clock, and their five features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from pipelines.imaging.geometry import Floats

CLOCK = np.arange(0.0, 241, 5)
"""Seconds from the bolus' arrival. A shorter study's last value is held to the end."""

FEATURES = ("peak", "time to peak", "onset", "wash-in", "wash-out")
ONSET_SHARE = 0.1
FAINTEST_BASELINE = 0.35  # of muscle
LONGEST_REPETITION_MS = 15  # a longer one is the time between shots, not between pulses
TYPICAL_DELTA_R1 = 1.5  # per second, in a tumour after a standard dose
SENSITIVITY_RANGE = (0.5, 2.5)


@dataclass(frozen=True)
class Protocol:
    flip_degrees: float = 20
    repetition_ms: float = 4
    tesla: float = 1.5

    @classmethod
    def of(cls, facts: Mapping[str, Any]) -> Protocol:
        """What a scan does not state is taken as the reference's."""

        def stated(keyword: str, usual: float) -> float:
            value: float | None = facts.get(keyword)
            return value if value and value > 0 else usual

        return cls(
            flip_degrees=stated("FlipAngle", cls.flip_degrees),
            repetition_ms=stated("RepetitionTime", cls.repetition_ms),
            tesla=stated("MagneticFieldStrength", cls.tesla),
        )

    @property
    def t1_scale(self) -> float:
        """Tissue T1 grows with about the cube root of the field."""
        return float((self.tesla / 1.5) ** (1 / 3))

    def signal(self, r1: Floats, flip_error: Floats | float = 1) -> Floats:
        """The steady state of a spoiled gradient echo."""
        angle = np.radians(self.flip_degrees) * flip_error
        recovery = np.exp(-self.repetition_ms / 1000 * r1)
        return np.asarray(np.sin(angle) * (1 - recovery) / (1 - np.cos(angle) * recovery))

    def response(self) -> float:
        before, after = self.signal(1 / (1.2 * self.t1_scale) + np.array([0, TYPICAL_DELTA_R1]))
        return float(after / before - 1)

    @property
    def gain(self) -> float:
        """Scales enhancement to what the reference protocol would show in a typical tumour."""
        if self.repetition_ms > LONGEST_REPETITION_MS:
            return 1
        return float(
            np.clip(Protocol().response() / max(self.response(), 1e-3), *SENSITIVITY_RANGE)
        )


def muscle_level(signals: Sequence[Floats]) -> float:
    """The signal of dark tissue before contrast. Fat near a coil can be twenty times as bright."""
    first, second = signals[:2]
    noise = np.median(np.abs(second - first)[first > first.mean() / 2]) if first.any() else 0
    tissue = first[first > min(max(4 * noise, first.mean() / 5), first.mean())]
    return float(np.quantile(tissue, 0.3)) if len(tissue) else 1.0


def find_bolus(rise: Floats, seconds: Floats, muscle: float) -> float | None:
    """When contrast arrives, from the `strong_rise`. None if nothing enhances."""
    if rise[len(seconds) // 2 :].mean() <= 0.2 * muscle:
        return None
    return arrival(rise, seconds)


def starts_at_rest(rise: Floats) -> bool:
    """Whether the first two time points are alike, which shows that both precede the contrast."""
    return bool(rise[1] < min(ONSET_SHARE * rise.max(), np.diff(rise).max() / 3))


def strong_rise(signals: Sequence[Floats]) -> Floats:
    """The mean gain since the first time point, of the voxels that gain most."""
    step = max(round(max(signals[0].shape[1:]) / 100), 1)
    coarse = (ndimage.uniform_filter(each[:, ::step, ::step], (1, 2, 2)) for each in signals)
    curves = np.stack([each.ravel() for each in coarse])
    # What contrast brightens stays bright, while a voxel that motion brightens does not.
    lasting = np.median(curves[len(signals) // 2 :], 0) - curves[0]
    strong = curves[:, lasting >= np.quantile(lasting, 0.97)]
    return np.asarray((strong - strong[0]).mean(1))


def arrival(mean: Floats, seconds: Floats) -> float:
    """When a curve that starts at zero last rises through a tenth of its peak, on its way up."""
    level = ONSET_SHARE * mean.max()
    last_quiet = int(np.flatnonzero(mean[: int((mean > mean.max() / 2).argmax())] <= level)[-1])
    pair = slice(last_quiet, last_quiet + 2)
    return float(np.interp(level, mean[pair], seconds[pair]))


def resampler(seconds: Floats, bolus: float) -> Floats:
    """The matrix from frames to `CLOCK`. It smooths more as the curve slows."""
    fine = np.arange(-20.0, CLOCK[-1] + 60)
    linear = np.stack([np.interp(fine, seconds - bolus, unit) for unit in np.eye(len(seconds))], 1)
    weights = np.exp(-0.5 * ((fine - CLOCK[:, None]) / (2 + CLOCK[:, None] / 10)) ** 2)
    matrix = weights / weights.sum(1, keepdims=True) @ linear
    return np.asarray(np.where(matrix > 1e-6, matrix, 0), np.float32)


def before_bolus(seconds: Floats, bolus: float) -> Floats:
    """Weights that average the frames without contrast. Arteries lead the arrival a little."""
    early = seconds <= max(bolus - 3, seconds[0])
    return np.asarray(early / early.sum(), np.float32)


def enhancement(
    signals: Floats, seconds: Floats, bolus: float, muscle: float, gain: float
) -> Floats:
    """Relative enhancement of (time, voxel) signals, as (voxel, `CLOCK`).

    The baseline has a floor. Air then reads well below zero, instead of as amplified noise.
    """
    baseline = np.maximum(before_bolus(seconds, bolus) @ signals, FAINTEST_BASELINE * muscle)
    curves = signals.T @ resampler(seconds, bolus).T
    curves -= baseline[:, None]
    curves *= (gain / baseline)[:, None]
    return np.asarray(curves)


def measures_of(curves: Floats) -> Floats:
    """`FEATURES`, in shares of the baseline and in seconds."""
    top = curves.argmax(1)
    peak = np.take_along_axis(curves, top[:, None], 1)[:, 0]
    onset = CLOCK[(curves >= ONSET_SHARE * peak[:, None]).argmax(1)]
    wash_in = (1 - ONSET_SHARE) * peak / np.maximum(CLOCK[top] - onset, CLOCK[1])
    wash_out = (peak - curves[:, -1]) / np.maximum(CLOCK[-1] - CLOCK[top], 60)
    return np.column_stack([peak, CLOCK[top], onset, wash_in, wash_out])


def features_of(curves: Floats) -> Floats:
    """Compressed, so that the vessels' large values do not squeeze the rest together."""
    return np.asarray(np.arcsinh(measures_of(curves) / [0.3, 40, 15, 0.003, 0.001]), np.float32)
