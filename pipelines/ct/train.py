"""Train the CT networks on contoured scans, score them on others, and write the model."""

from __future__ import annotations

import math
from collections.abc import Iterable

import torch

from pipelines.contract import Case, InputError
from pipelines.ct.network import Networks
from pipelines.ct.patches import Example, Patches
from pipelines.ct.predict import Predictor
from pipelines.ct.settings import PAROTIDS, STRUCTURES, Settings
from pipelines.models import Model, Plan, write_card
from pipelines.training import Checkpoint, Regime, StartStage, fit, recipe_of, save_weights
from pipelines.validation import Figures, Trial, summarise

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
    plan: Plan,
    steps: int,
    start_stage: StartStage,
) -> Model:
    """Resumes from the checkpoints in `plan.folder`, if it has any."""
    settings = Settings()
    examples = [Example(with_parotids(case), settings) for case in cases]
    torch.manual_seed(0)
    networks = Networks(settings, len(STRUCTURES))
    patches = Patches(examples, STRUCTURES, settings)
    centres = [{name: at.round(1).tolist() for name, at in e.centres.items()} for e in examples]
    recipe = recipe_of(centres, settings, steps)
    for stage, network, draw, count in (
        ("locator", networks.locator, patches.for_locator, math.ceil(steps / 4)),
        ("segmenter", networks.segmenter, patches.for_segmenter, steps),
        ("refiner", networks.refiner, patches.for_refiner, math.ceil(steps * 2 / 3)),
    ):
        checkpoint = Checkpoint(plan.folder / f"{stage}.checkpoint", recipe)
        fit(network, draw, count, checkpoint, start_stage(stage, count), Regime())
    # Half precision halves the file. The scores are taken after rounding, as it will be served.
    save_weights(networks.half(), plan)
    scores = score(Predictor(networks.float(), settings, STRUCTURES), validation)
    passed = tuple(name for name in scores if (scores[name]["dice"] or 0) >= LEAST_DICE)
    return write_card(
        plan,
        kind="ct",
        structures=passed if set(PAROTIDS) <= set(passed) else (),
        preprocessing={"outputs": STRUCTURES, "settings": settings.model_dump(mode="json")},
        training={"cases": len(examples), "steps": steps},
        scores=scores,
        limits=LIMITS,
    )


def with_parotids(case: Case) -> Case:
    if missing := [name for name in PAROTIDS if name not in case.masks]:
        raise InputError(
            f"Case {case.name} has no {' or '.join(missing)}. Every training case needs both "
            "parotids, which mark the head's position: draw them, or leave the case out."
        )
    return case


def score(predictor: Predictor, cases: Iterable[Case]) -> dict[str, Figures]:
    """On each scan's own grid."""
    trials: dict[str, list[Trial]] = {name: [] for name in predictor.outputs}
    for case in cases:
        masks = predictor.predict(case.image).masks
        for name in trials.keys() & case.masks.keys():
            trials[name].append(Trial.of(case.masks[name], masks.get(name)))
    return {name: summarise(tried) for name, tried in trials.items() if tried}
