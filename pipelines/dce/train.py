"""Train the cascade, on simulated curves or on a site's studies, and write the model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk

from pipelines.contract import InputError, TimeSeries
from pipelines.dce import simulate
from pipelines.dce.cascade import Cascade, Labels, Tissue, train_cascade
from pipelines.dce.shapes import around, parts_of
from pipelines.dce.study import Study
from pipelines.dce.tumours import OWN_MARGIN_MM, Searched, views_of
from pipelines.imaging.geometry import Bools, Floats, voxels
from pipelines.models import WEIGHTS, Model, ModelDestination, write_card

SPLITS = 10
LEAST_PATIENTS = 6
LEAST_OVERLAP = 0.5
MOST_SAMPLES = 2400
SIMULATED_STUDIES, SIMULATED_VOXELS = 250, 3
LIMITS = (
    "Research use only. A clinician must review every contour.",
    "It uses curves, not anatomy, so it can mistake glands, mucosa, nodes and inflammation for "
    "tumour.",
)
Track = Callable[[Sequence[int]], Iterable[int]]


@dataclass(frozen=True)
class DrawnStudy:
    name: str
    patient: str
    series: TimeSeries
    tissues: Mapping[Tissue, sitk.Image]
    box: sitk.Image | None


class Example:
    """A study, reduced to samples of its four tissues and to the curves around its boxes."""

    def __init__(self, drawn: DrawnStudy) -> None:
        if (study := Study.prepare(drawn.series)) is None:
            raise InputError(f"Case {drawn.name}: no bolus arrives.")
        self.patient = drawn.patient
        self.protocol = study.protocol
        rng = np.random.default_rng(0)
        self.samples = {}
        for tissue, mask in drawn.tissues.items():
            curves = study.curves(np.stack([frame[voxels(mask)] for frame in study.signals]))
            # The paper trains on regions' means. Single voxels are what the model will be shown.
            self.samples[tissue] = np.vstack([curves.mean(0), rng.permutation(curves)[:400]])
        self.truth = voxels(drawn.tissues[Tissue.TUMOUR])
        boxes = np.zeros_like(self.truth)
        if drawn.box is None:
            for tumour in parts_of(self.truth):
                boxes[around(tumour, study.mm, OWN_MARGIN_MM)] = True
        else:
            boxes = voxels(drawn.box)
        self.views = list(views_of(study, boxes))

    def score(self, cascade: Cascade) -> tuple[float, float, float]:
        found = np.zeros_like(self.truth)
        for view in self.views:
            for tumour in Searched.of(view, cascade).tumours:
                found |= view.on_scan(tumour)
        return agreement(found, self.truth)


def agreement(found: Bools, truth: Bools) -> tuple[float, float, float]:
    """Area overlap, corresponding ratio and percent match."""
    hit, extra, total = (int(np.count_nonzero(m)) for m in (found & truth, found & ~truth, truth))
    return hit / (total + extra), (hit - extra / 2) / total, hit / total


def learn(examples: Sequence[Example]) -> Cascade:
    patients = sorted({example.patient for example in examples})
    each = max(MOST_SAMPLES // (len(Tissue) * len(examples)), 3)
    parts = [
        (curves[:each], tissue, patients.index(example.patient))
        for example in examples
        for tissue, curves in example.samples.items()
    ]
    curves, tissues, groups = zip(*parts, strict=True)
    sizes = [len(part) for part in curves]
    return train_cascade(np.vstack(curves), np.repeat(tissues, sizes), np.repeat(groups, sizes))


def train_on_site(
    studies: Iterable[DrawnStudy], destination: ModelDestination, track: Track
) -> Model:
    """Scored over random 2:1 splits by patient; the model that is kept learns from everyone."""
    examples = [Example(study) for study in studies]
    patients = sorted({example.patient for example in examples})
    if len(patients) < LEAST_PATIENTS:
        raise InputError(
            f"Training needs {LEAST_PATIENTS} patients or more; {len(patients)} were given."
        )
    scores = []
    for split in track(range(SPLITS)):
        unseen = set(np.random.default_rng(split).permutation(patients)[: len(patients) // 3])
        cascade = learn([example for example in examples if example.patient not in unseen])
        scores.append(np.mean([e.score(cascade) for e in examples if e.patient in unseen], 0))
    names = ("area overlap", "corresponding ratio", "percent match")
    summary = {
        name: {"mean": round(float(column.mean()), 3), "spread": round(float(column.std()), 3)}
        for name, column in zip(names, np.transpose(scores), strict=True)
    }
    stated = {
        key: [value for each in examples if (value := each.protocol[key])]
        for key in simulate.LIMITS
    }
    limits = {key: (min(values), max(values)) for key, values in stated.items() if values}
    training = {"source": "site", "patients": len(patients), "splits": SPLITS}
    passed = summary["area overlap"]["mean"] >= LEAST_OVERLAP
    return write(learn(examples), destination, limits, training, summary, passed, LIMITS)


def simulated_curves(seed: int, studies: int) -> tuple[Floats, Labels, Labels]:
    rng = np.random.default_rng(seed)
    parts = [simulate.Study.random(rng).examples(SIMULATED_VOXELS) for _ in range(studies)]
    curves, labels = (np.concatenate(each) for each in zip(*parts, strict=True))
    return curves, labels, np.arange(len(labels)) * studies // len(labels)


def train_on_simulation(destination: ModelDestination) -> Model:
    cascade = train_cascade(*simulated_curves(0, SIMULATED_STUDIES))
    curves, labels, _ = simulated_curves(1, SIMULATED_STUDIES)
    found = cascade.appraise(curves)[0] == Tissue.TUMOUR
    truth = labels == Tissue.TUMOUR
    rates = {"sensitivity": found[truth].mean(), "specificity": 1 - found[~truth].mean()}
    scores = {"other simulated voxels": {key: round(float(v), 3) for key, v in rates.items()}}
    training = {"source": "simulated", "studies": SIMULATED_STUDIES}
    limits = (*LIMITS, "It has seen no patient, and was never tried on a head-and-neck tumour.")
    return write(
        cascade, destination, simulate.LIMITS, training, scores, passed=True, limits=limits
    )


def write(
    cascade: Cascade,
    destination: ModelDestination,
    protocols: Mapping[str, Sequence[float]],
    training: dict[str, Any],
    scores: dict[str, Any],
    passed: bool,
    limits: tuple[str, ...],
) -> Model:
    cascade.save(destination.folder / WEIGHTS)
    return write_card(
        destination,
        kind="dce",
        structures=("GTVp",) if passed else (),
        preprocessing={"range": protocols},
        training=training,
        scores=scores,
        limits=limits,
    )
