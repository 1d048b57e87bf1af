"""Train one mirrored network for a pair of glands, and score it by patient."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch

from pipelines.contract import Case, InputError
from pipelines.imaging.geometry import Floats, bounding_box, corners, overlap, voxels
from pipelines.imaging.scores import dice
from pipelines.learning.loop import Checkpoint, Regime, StartStage, fit, recipe_of, save_weights
from pipelines.learning.validation import Trial, folds_of, summarise
from pipelines.models import Model, ModelDestination, write_card
from pipelines.tubarial.network import MultiResUNet
from pipelines.tubarial.patches import Gland, Slices
from pipelines.tubarial.predict import Slicer, draw
from pipelines.tubarial.report import across_folds, sizes_compared
from pipelines.tubarial.settings import Settings

LEAST_DICE = 0.5
HEAD_MM = np.array([140, 120, 110])
BOX_MARGIN_MM = 8
THRESHOLDS = np.arange(2, 17) / 20
MOST_TUNING_GLANDS = 48
PAPER_REGIME = Regime(learning_rate=1e-3, weight_decay=0, dice_weight=0, eased=False)
LIMITS = (
    "Research use only. A clinician must review every contour.",
    "Tubarial glands cannot be seen on CT, so it learns where they usually lie.",
    "It follows the labels of its training data, and was scored on that source alone.",
)


@dataclass(frozen=True)
class TrainingSettings:
    """What to learn, and how. A run that goes on from a `start` keeps that model's settings.

    The `estimate` from anatomy is scored on the same glands, to show what the training gained.
    """

    names: tuple[str, str]
    settings: Settings
    epochs: int
    folds: int
    start: Model | None = None
    estimate: Model | None = None


def glands_of(
    cases: Iterable[Case],
    find_midpoint: Callable[[sitk.Image], Floats | None],
    course: TrainingSettings,
) -> Iterator[Gland]:
    for case in cases:
        if not case.masks.keys() & set(course.names):
            raise InputError(f"Case {case.name} has neither {' nor '.join(course.names)}.")
        if (midpoint := find_midpoint(case.image)) is None:
            raise InputError(
                f"Case {case.name} does not show the parotids, which mark the region to learn from."
            )
        reach = HEAD_MM * ([10, 10, 1] if course.settings.whole_slices else 1)
        drawn = [corners(mask[bounding_box(mask)]) for mask in case.masks.values()]
        head = overlap(case.image, np.vstack([midpoint - reach, midpoint + reach, *drawn]))
        ct = case.image[head]
        for name, mask in case.masks.items():
            gland = Gland(case.name, name, ct, mask[head], midpoint)
            if extent_of(gland)[:, 0].mean() > 0:
                raise InputError(f"Case {case.name}: {name} lies on the other side.")
            yield gland


def extent_of(gland: Gland) -> Floats:
    """Its lowest and highest corner from between the parotids, as if it were the right one."""
    mirror = [-1 if gland.name.endswith("_L") else 1, 1, 1]
    places = (corners(gland.without_strays()) - gland.midpoint) * mirror
    return np.array([places.min(0), places.max(0)])


def train(
    glands: Sequence[Gland],
    validation: Sequence[Gland],
    course: TrainingSettings,
    plan: ModelDestination,
    start_stage: StartStage,
) -> Model:
    """Cross-validates unless there are `validation` glands. Resumes from the plan's folder."""

    def learn(stage: str, some: Sequence[Gland]) -> Slicer:
        return fit_slicer(some, course, plan, stage, start_stage)

    patients = {gland.patient for gland in glands}
    folds: list[tuple[list[Trial], float]] = []
    for number, scored in enumerate([] if validation else folds_of(patients, course.folds), 1):
        slicer = learn(f"fold {number}", [each for each in glands if each.patient not in scored])
        folds.append(try_out(slicer, [each for each in glands if each.patient in scored]))
    final = learn("all cases", glands)
    folds = folds or [try_out(final, validation)]
    by_fold = [summarise(trials) | {"threshold": threshold} for trials, threshold in folds]
    scores = {f"fold {number}": each for number, each in enumerate(by_fold, 1)}
    scores["overall"] = across_folds(by_fold)
    if course.estimate:
        estimated, _ = try_out(Slicer.load(course.estimate), validation or glands)
        scores[course.estimate.card.name] = summarise(estimated)
    scores |= sizes_compared([trial for trials, _ in folds for trial in trials])
    save_weights(final.network, plan)
    return write_card(
        plan,
        kind="tubarial",
        structures=course.names if (scores["overall"]["dice"] or 0) >= LEAST_DICE else (),
        preprocessing={"settings": final.settings.model_dump(mode="json")},
        training={"patients": len(patients), "glands": len(glands), "epochs": course.epochs}
        | ({"from": course.start.version} if course.start else {}),
        scores=scores,
        limits=LIMITS,
    )


def fit_slicer(
    glands: Sequence[Gland],
    course: TrainingSettings,
    plan: ModelDestination,
    stage: str,
    start_stage: StartStage,
) -> Slicer:
    """The box, the weights and the threshold come from these glands and the `start` alone."""
    extents = np.array([extent_of(gland) for gland in glands])
    low = np.quantile(extents[:, 0], 0.02, axis=0) - BOX_MARGIN_MM
    high = np.quantile(extents[:, 1], 0.98, axis=0) + BOX_MARGIN_MM
    if course.start:
        earlier = Slicer.load(course.start)
        settings, network = earlier.settings, copy.deepcopy(earlier.network)
        low, high = np.minimum(low, settings.low_mm), np.maximum(high, settings.high_mm)
    else:
        torch.manual_seed(0)
        settings, network = course.settings, MultiResUNet(course.settings)
    box = {"low_mm": tuple(low.round().tolist()), "high_mm": tuple(high.round().tolist())}
    settings = settings.model_copy(update=box | {"tissue_hu": None})
    slices = Slices(glands, settings)
    steps = math.ceil(course.epochs * slices.steps_per_epoch)
    labels = [(each.patient, each.name, np.count_nonzero(voxels(each.mask))) for each in glands]
    recipe = recipe_of(labels, course)
    checkpoint = Checkpoint(plan.folder / f"{stage.replace(' ', '-')}.checkpoint", recipe)
    regime = PAPER_REGIME if settings.whole_slices else Regime()
    fit(network, slices, steps, checkpoint, start_stage(stage, steps), regime)
    return Slicer(network, tuned(Slicer(network, settings), glands))


def tuned(slicer: Slicer, glands: Sequence[Gland]) -> Settings:
    """Its settings, with the threshold that gives these glands the best Dice."""
    tried = [slicer.settings.model_copy(update={"threshold": float(t)}) for t in THRESHOLDS]
    total = np.zeros(len(tried))
    for gland in glands[:: math.ceil(len(glands) / MOST_TUNING_GLANDS)]:
        chances, truth = slicer.chances(gland.slab(slicer.settings)), voxels(gland.mask)
        masks = (draw(chances, gland.ct, gland.name, gland.midpoint, each)[0] for each in tried)
        total += [dice(voxels(mask), truth) for mask in masks]
    return tried[total.argmax()]


def try_out(slicer: Slicer, glands: Sequence[Gland]) -> tuple[list[Trial], float]:
    trials = []
    for gland in glands:
        chances = slicer.chances(gland.slab(slicer.settings))
        mask, _ = draw(chances, gland.ct, gland.name, gland.midpoint, slicer.settings)
        trials.append(Trial.of(gland.mask, mask))
    return trials, slicer.settings.threshold
