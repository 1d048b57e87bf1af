"""Three SVMs that remove vessel, cavity and normal tissue in turn. What remains is tumour."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from pipelines.dce.curves import FEATURES, features_of
from pipelines.imaging.geometry import Floats
from pipelines.learning.svm import Machine, train_machine

Labels = NDArray[np.integer[Any]]
GRID = {"C": (1, 10, 100), "gamma": (0.1, 0.3, 1.0)}
CURVE, COMPONENTS = slice(0, len(FEATURES)), slice(len(FEATURES), None)


class Tissue(IntEnum):
    VESSEL = 0
    CAVITY = 1
    NORMAL = 2
    TUMOUR = 3


STAGES = {Tissue.VESSEL: CURVE, Tissue.CAVITY: COMPONENTS, Tissue.NORMAL: CURVE}


@dataclass(frozen=True, eq=False)
class Cascade:
    """`components` are the curves' first two principal axes; `mean` and `spread` standardise."""

    components: Floats
    mean: Floats
    spread: Floats
    machines: Mapping[Tissue, Machine]

    def describe(self, curves: Floats) -> Floats:
        return np.asarray((raw_features(curves, self.components) - self.mean) / self.spread)

    def appraise(self, curves: Floats) -> tuple[Labels, Floats]:
        """The curves' tissues, and how far they lie on the last machine's tumour side.

        That machine's margin runs from -1 to 1. It is not asked about cavities, which get -inf.
        """
        features = self.describe(curves)
        labels = np.full(len(curves), Tissue.TUMOUR, np.int8)
        left = np.arange(len(curves))
        for tissue in (Tissue.VESSEL, Tissue.CAVITY):
            removed = self.machines[tissue].predict(features[left, STAGES[tissue]])
            labels[left[removed]] = tissue
            left = left[~removed]
        likeness = np.full(len(curves), -np.inf, np.float32)
        asked = labels != Tissue.CAVITY
        likeness[asked] = -self.machines[Tissue.NORMAL].decide(features[asked, CURVE])
        labels[left[likeness[left] < 0]] = Tissue.NORMAL
        return labels, likeness

    def save(self, path: Path) -> None:
        arrays = {"components": self.components, "mean": self.mean, "spread": self.spread}
        for tissue, machine in self.machines.items():
            arrays |= {f"{tissue.name}.{key}": value for key, value in vars(machine).items()}
        save_file({key: np.array(value, float, order="C") for key, value in arrays.items()}, path)

    @classmethod
    def load(cls, path: Path) -> Cascade:
        arrays = load_file(path)
        machines = {
            tissue: Machine(
                vectors=arrays[f"{tissue.name}.vectors"],
                weights=arrays[f"{tissue.name}.weights"],
                intercept=float(arrays[f"{tissue.name}.intercept"]),
                gamma=float(arrays[f"{tissue.name}.gamma"]),
            )
            for tissue in STAGES
        }
        return cls(
            components=arrays["components"].astype(np.float32),
            mean=arrays["mean"].astype(np.float32),
            spread=arrays["spread"].astype(np.float32),
            machines=machines,
        )


def raw_features(curves: Floats, components: Floats) -> Floats:
    return np.column_stack([features_of(curves), np.arcsinh(curves @ components.T)])


def train_cascade(curves: Floats, labels: Labels, groups: Labels) -> Cascade:
    """Each machine learns its tissue against those that reach it. Groups stay within a fold."""
    axes = np.linalg.svd(curves - curves.mean(0), full_matrices=False).Vh[:2]
    components = (axes * np.sign(axes[:, -1:])).astype(np.float32)
    raw = raw_features(curves, components)
    mean, spread = raw.mean(0), raw.std(0) + 1e-6
    features = (raw - mean) / spread
    machines = {}
    for tissue, columns in STAGES.items():
        rows = labels >= tissue
        wanted = labels[rows] == tissue
        machines[tissue] = train_machine(features[rows, columns], wanted, GRID, groups[rows])
    return Cascade(components, mean, spread, machines)
