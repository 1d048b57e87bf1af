"""Simulated contrast curves: extended Tofts tissue, a population arterial input, a scanner."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.signal import fftconvolve

from pipelines.dce.cascade import Labels, Tissue
from pipelines.dce.curves import Protocol, arrival, enhancement
from pipelines.imaging.geometry import Floats

Range = tuple[float, float]
SECONDS = np.arange(0.0, 640)  # from the bolus' first trace
ARRIVAL_SECONDS = 6  # when arterial blood first brightens
HAEMATOCRIT = 0.42
LIMITS = {
    "frame_seconds": (2.0, 20.0),
    "seconds_after_bolus": (110.0, 600.0),
    "flip_degrees": (8.0, 35.0),
    "repetition_ms": (2.0, 10.0),
    "tesla": (1.0, 3.0),
}


@dataclass(frozen=True)
class Kinetics:
    """Ktrans per minute, the extracellular and plasma shares, and T1 in seconds at 1.5 T."""

    ktrans: Range
    ve: Range
    vp: Range
    t1: Range


TUMOUR = Kinetics((0.12, 0.9), (0.2, 0.6), (0.005, 0.08), (0.9, 1.5))
MUSCLE = Kinetics((0.01, 0.1), (0.05, 0.17), (0.002, 0.02), (0.85, 1.15))
FAT = Kinetics((0.005, 0.06), (0.02, 0.15), (0.001, 0.01), (0.25, 0.4))
GLAND = Kinetics((0.1, 0.8), (0.12, 0.3), (0.01, 0.08), (0.45, 0.8))
MUCOSA = Kinetics((0.08, 0.4), (0.2, 0.45), (0.01, 0.06), (0.8, 1.2))
NECROSIS = Kinetics((0.002, 0.03), (0.4, 0.9), (0.0005, 0.005), (1.3, 2.0))
BRAIN = Kinetics((0.0001, 0.003), (0.1, 0.2), (0.008, 0.035), (0.6, 1.2))
NORMAL = (MUSCLE, MUSCLE, FAT, GLAND, GLAND, BRAIN)


def arterial_blood(seconds: Floats) -> Floats:
    """In mM after 0.1 mmol/kg: Parker et al., Magn Reson Med 2006."""
    minutes = seconds / 60
    passes = sum(
        area / (width * np.sqrt(2 * np.pi)) * np.exp(-((minutes - centre) ** 2) / (2 * width**2))
        for area, centre, width in ((0.809, 0.17046, 0.0563), (0.330, 0.365, 0.132))
    )
    tail = 1.050 * np.exp(-0.1685 * minutes) / (1 + np.exp(-38.078 * (minutes - 0.483)))
    return np.asarray(passes + tail)


def smeared(curve: Floats, mean_seconds: Floats) -> Floats:
    """A curve after passing through well-mixed spaces with these mean transit times."""
    kernels = np.exp(-SECONDS / mean_seconds) * -np.expm1(-1 / mean_seconds)
    return np.asarray(fftconvolve(np.atleast_2d(curve), kernels, axes=1)[:, : len(SECONDS)])


class Study:
    """One patient on one scanner. Signals are of shape (voxel, frame), with muscle near 1."""

    def __init__(self, rng: Generator, protocol: Protocol, seconds: Floats, bolus: float) -> None:
        self.rng, self.protocol, self.seconds, self.bolus = rng, protocol, seconds, bolus
        pace = rng.uniform(0.85, 1.2)
        self.blood = arterial_blood(SECONDS * pace) * rng.uniform(0.8, 1.2)
        self.blood = smeared(self.blood, np.array([[rng.uniform(0.5, 6)]]))[0]
        self.relaxivity = rng.uniform(3.4, 4.8)

    @classmethod
    def random(cls, rng: Generator) -> Study:
        frame, after, flip, repetition = (
            float(np.exp(rng.uniform(*np.log(limits)))) for limits in list(LIMITS.values())[:4]
        )
        bolus = rng.uniform(max(10, frame), 60)
        protocol = Protocol(flip, repetition, rng.choice([1.0, 1.5, 1.5, 3.0, 3.0]))
        return cls(rng, protocol, np.arange(0, bolus + after, frame), bolus)

    def draw(self, limits: Range, count: int) -> Floats:
        low, high = limits
        return np.asarray(low * (high / low) ** self.rng.random((count, 1)))

    def signal(self, concentration: Floats, t1: Floats) -> Floats:
        since = self.seconds - self.bolus + ARRIVAL_SECONDS
        sampled = np.stack([np.interp(since, SECONDS, each, left=0) for each in concentration])
        r1 = 1 / (t1 * self.protocol.t1_scale) + self.relaxivity * np.maximum(sampled, 0)
        muscle = self.protocol.signal(np.array(1 / self.protocol.t1_scale))
        return np.asarray(self.protocol.signal(r1, self.draw((0.85, 1.15), len(t1))) / muscle)

    def tissue(self, kinetics: Kinetics, count: int) -> Floats:
        ktrans, ve, vp, t1 = (self.draw(limits, count) for limits in vars(kinetics).values())
        plasma = smeared(self.blood / (1 - HAEMATOCRIT), self.draw((1, 8), count))
        return self.signal(vp * plasma + ve * smeared(plasma, 60 * ve / ktrans), t1)

    def vessel(self, count: int) -> Floats:
        """Arteries, and veins that the bolus reaches later and broader."""
        return self.signal(
            smeared(self.blood, self.draw((0.5, 14), count)), self.draw((1.1, 1.5), count)
        )

    def normal(self, count: int) -> Floats:
        kinds = np.concatenate([self.tissue(kind, count) for kind in NORMAL])
        # Mucosa is thinner than a voxel, which it shares with the muscle beneath.
        lining = (self.tissue(MUCOSA, count) + self.tissue(MUSCLE, count)) / 2
        return self.rng.permutation(np.concatenate([kinds, lining]))[:count]

    def tumour(self, count: int) -> Floats:
        """A voxel holds two kinds of living tumour, and often some that is dead."""
        parts = [self.tissue(kind, count) for kind in (TUMOUR, TUMOUR, NECROSIS)]
        return np.asarray(np.einsum("vk,kvt->vt", self.rng.dirichlet([1, 1, 0.25], count), parts))

    def breaths(self) -> Floats:
        """From 0 to 1 for each frame. Frames are too slow to follow a breath, so it is erratic."""
        return np.asarray(np.sin(self.rng.uniform(0, np.pi, len(self.seconds))) ** 4)

    def examples(self, count: int) -> tuple[Floats, Labels]:
        """Curves of each tissue: region means, and noisy voxels that hold some of a neighbour."""

        def mixed(main: Floats, other: Floats | float, most: float) -> Floats:
            share = self.rng.uniform(-most, most, (len(main), 1)).clip(0)
            return np.asarray((1 - share) * main + share * other)

        tumour, muscle = self.tumour(2 * count), self.tissue(MUSCLE, 2 * count)
        signals = {
            Tissue.VESSEL: mixed(self.vessel(count), muscle[:count], 0.75),
            Tissue.CAVITY: mixed(np.zeros_like(muscle[:count]), muscle[:count], 0.15),
            Tissue.NORMAL: mixed(self.normal(2 * count), self.rng.permutation(tumour), 0.4),
            Tissue.TUMOUR: mixed(tumour, muscle, 0.4),
        }
        clean = np.concatenate(list(signals.values()))
        # Breathing and swallowing carry a neighbour into a voxel, and out again.
        swapped = self.rng.uniform(-0.3, 0.3, (len(clean), 1)).clip(0) * self.breaths()
        clean += swapped * (self.normal(len(clean)) - clean)
        noise = self.rng.uniform(0.02, 0.12) * self.rng.choice([0.1, 1, 1, 1], (len(clean), 1))
        real, imaginary = self.rng.standard_normal((2, *clean.shape)) * noise
        # The bolus is timed as in a real study, since slow frames make that come out early.
        strong = self.rng.dirichlet([1, 1]) @ [
            signals[t].mean(0) for t in (Tissue.VESSEL, Tissue.TUMOUR)
        ]
        found = arrival(strong - strong[0], self.seconds) + self.rng.normal(0, 1.5)
        noisy = np.hypot(clean + real, imaginary).T.astype(np.float32)
        curves = enhancement(noisy, self.seconds, found, 1, self.protocol.gain)
        return curves, np.repeat(list(signals), [len(each) for each in signals.values()])
