"""Train the CT networks on contoured scans, score them on others, and write the model."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from safetensors.torch import save_file

from pipelines.contract import Case, InputError
from pipelines.ct.network import Networks
from pipelines.ct.patches import Example, Patches
from pipelines.ct.predict import Predictor
from pipelines.ct.settings import PAROTIDS, STRUCTURES, Settings
from pipelines.geometry import voxels
from pipelines.models import WEIGHTS, Model, Plan, write_card
from pipelines.scores import dice
from pipelines.training import Checkpoint, Progress, fit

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
    start_stage: Callable[[str, int], Progress],
) -> Model:
    """Resumes from the checkpoints in `plan.folder`, if it has any."""
    settings = Settings()
    examples = [Example(with_parotids(case), settings) for case in cases]
    torch.manual_seed(0)
    networks = Networks(settings, len(STRUCTURES))
    patches = Patches(examples, STRUCTURES, settings)
    recipe = describe_run(examples, settings, steps)
    for stage, network, draw, count in (
        ("locator", networks.locator, patches.for_locator, math.ceil(steps / 4)),
        ("segmenter", networks.segmenter, patches.for_segmenter, steps),
        ("refiner", networks.refiner, patches.for_refiner, math.ceil(steps * 2 / 3)),
    ):
        checkpoint = Checkpoint(plan.folder / f"{stage}.checkpoint", recipe)
        fit(network, draw, count, checkpoint, start_stage(stage, count))
    # Half precision halves the file. The scores are taken after rounding, as it will be served.
    weights = {name: value.contiguous() for name, value in networks.half().state_dict().items()}
    save_file(weights, plan.folder / WEIGHTS)
    scores = score(Predictor(networks.float(), settings, STRUCTURES), validation)
    passed = tuple(name for name in scores if scores[name]["dice"] >= LEAST_DICE)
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


def describe_run(examples: Sequence[Example], settings: Settings, steps: int) -> str:
    centres = [{name: at.round(1).tolist() for name, at in e.centres.items()} for e in examples]
    return hashlib.sha256(json.dumps([centres, settings.model_dump(), steps]).encode()).hexdigest()


def score(predictor: Predictor, cases: Iterable[Case]) -> dict[str, dict[str, float]]:
    """Dice on each scan's own grid. A structure that was drawn but not found scores 0."""
    found: dict[str, list[float]] = {name: [] for name in STRUCTURES}
    for case in cases:
        masks = predictor.predict(case.image).masks
        for name in found.keys() & case.masks.keys():
            truth = voxels(case.masks[name])
            found[name].append(dice(voxels(masks[name]), truth) if name in masks else 0.0)
    return {
        name: {
            "dice": round(float(np.mean(values)), 4),
            "spread": round(float(np.std(values)), 4),
            "cases": len(values),
        }
        for name, values in found.items()
        if values
    }
