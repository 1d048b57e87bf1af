"""Train the CT networks on contoured scans, score them on others, and write the model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

import torch

from pipelines.contract import Case, InputError
from pipelines.ct.network import Networks
from pipelines.ct.patches import Example, Patches
from pipelines.ct.predict import Predictor
from pipelines.ct.settings import PAROTIDS, STRUCTURES, Settings
from pipelines.imaging.geometry import centroid
from pipelines.learning.loop import Checkpoint, Regime, StartStage, fit, recipe_of, save_weights
from pipelines.learning.validation import Trial, summarise
from pipelines.models import Model, ModelDestination, training_record_of, write_card

LEAST_DICE = 0.75
LIMITS = (
    "Research use only. A clinician must review every contour.",
    "It sees the scan on a grid of 2.5 to 3 mm, so finer detail is smoothed over.",
    "It follows the contouring habits of its training data, and was scored on that source alone.",
    "It has not been tested on children, on cone-beam CT, or after removal of a gland or the jaw.",
)


def train(
    cases: Iterable[Case],
    validation: Iterable[Case],
    destination: ModelDestination,
    steps: int,
    start_stage: StartStage,
) -> Model:
    """Resumes from the checkpoints in the destination's folder, if it has any."""
    settings = Settings()
    examples = [Example(with_parotids(case), settings) for case in cases]
    torch.manual_seed(0)
    networks = Networks(settings, len(STRUCTURES))
    shares = {"locator": 1 / 4, "segmenter": 1, "refiner": 2 / 3}
    patches = Patches(examples, STRUCTURES, settings)
    predictor = fit_networks(networks, patches, shares, steps, Regime(), destination, start_stage)
    (trials,) = try_out([predictor], validation)
    scores = {name: summarise(tried) for name, tried in trials.items()}
    return write_card(
        destination,
        kind="ct",
        structures=usable([n for n in scores if (scores[n]["dice"] or 0) >= LEAST_DICE]),
        preprocessing={"outputs": STRUCTURES, "settings": settings.model_dump(mode="json")},
        training={"cases": len(examples), "steps": steps}
        | training_record_of(each.name for each in examples),
        scores=scores,
        limits=LIMITS,
    )


def fit_networks(
    networks: Networks,
    patches: Patches,
    shares: Mapping[str, float],
    steps: int,
    regime: Regime,
    destination: ModelDestination,
    start_stage: StartStage,
) -> Predictor:
    """Train each network that has a share of the steps, and save them all."""
    centres = [{n: at.round(1).tolist() for n, at in e.centres.items()} for e in patches.examples]
    first = sum(each.detach().abs().sum().item() for each in networks.parameters())
    recipe = recipe_of(centres, patches.names, patches.settings, steps, f"{first:.5g}")
    stages = {
        "locator": (networks.locator, patches.for_locator),
        "segmenter": (networks.segmenter, patches.for_segmenter),
        "refiner": (networks.refiner, patches.for_refiner),
    }
    for stage, share in shares.items():
        network, draw = stages[stage]
        checkpoint = Checkpoint(destination.folder / f"{stage}.checkpoint", recipe)
        count = math.ceil(steps * share)
        fit(network, draw, count, checkpoint, start_stage(stage, count), regime)
    # Half precision halves the file. The scores are taken after rounding, as it will be served.
    save_weights(networks.half(), destination)
    return Predictor(networks.float(), patches.settings, patches.names)


def with_parotids(case: Case) -> Case:
    if missing := [name for name in PAROTIDS if name not in case.masks]:
        raise InputError(
            f"Case {case.name} has no {' or '.join(missing)}. Every training case needs both "
            "parotids, which mark the head's position: draw them, or leave the case out."
        )
    left, right = (centroid(case.masks[name])[0] for name in PAROTIDS)
    if left < right:
        raise InputError(f"Case {case.name} has its parotids' sides swapped.")
    return case


def usable(passed: Sequence[str]) -> tuple[str, ...]:
    return tuple(passed) if set(PAROTIDS) <= set(passed) else ()


def try_out(predictors: Sequence[Predictor], cases: Iterable[Case]) -> list[dict[str, list[Trial]]]:
    """Each predictor's trials by structure, on each scan's own grid."""
    trials: list[dict[str, list[Trial]]] = [{n: [] for n in each.outputs} for each in predictors]
    for case in cases:
        for predictor, by_name in zip(predictors, trials, strict=True):
            masks = predictor.predict(case.image).masks_on(case.image)
            for name in (by_name.keys() & case.masks.keys()) - case.unchecked:
                by_name[name].append(Trial.of(case.masks[name], masks.get(name)))
    return [{name: tried for name, tried in by_name.items() if tried} for by_name in trials]
