"""Go on from a CT model with a site's own cases, and compare the two on other patients."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median

import torch

from pipelines.contract import Case, InputError
from pipelines.ct.network import Networks
from pipelines.ct.patches import Example, Patches
from pipelines.ct.predict import Predictor
from pipelines.ct.train import LEAST_DICE, LIMITS, fit_networks, try_out, usable, with_parotids
from pipelines.imaging.geometry import volume_cm3
from pipelines.learning.loop import Regime, StartStage
from pipelines.learning.validation import summarise
from pipelines.models import Model, ModelDestination, training_record_of, write_card

SHARES = {"segmenter": 1, "refiner": 2 / 3}  # the locator only finds the head, and can already
REGIME = Regime(learning_rate=1e-3, least_warm_up_steps=30)
LEAST_ADDED_DICE = 0.7
NO_WORSE_DICE = 0.02
LEAST_ADDED_CASES = 5


def tune(
    start: Model,
    added: Sequence[str],
    cases: Iterable[Case],
    validation: Iterable[Case],
    destination: ModelDestination,
    steps: int,
    start_stage: StartStage,
) -> Model:
    earlier = Predictor.load(start)
    outputs = list(dict.fromkeys([*earlier.outputs, *added]))
    examples = []
    volumes = defaultdict(list)
    for case in cases:
        whole = completed(case, earlier, start.card.structures)
        examples.append(Example(with_parotids(whole), earlier.settings))
        for name, mask in case.masks.items():
            volumes[name].append(volume_cm3(mask))
    for name in added:
        if len(volumes[name]) < LEAST_ADDED_CASES:
            raise InputError(
                f"{len(volumes[name])} of the training cases have {name}. A new structure needs "
                f"{LEAST_ADDED_CASES} or more."
            )
    patches = Patches(examples, outputs, earlier.settings)
    networks = widened(earlier, len(outputs))
    tuned = fit_networks(networks, patches, SHARES, steps, REGIME, destination, start_stage)

    before, after = try_out([earlier, tuned], validation)
    scores, passed = {}, []
    for name in outputs:
        if name in after:
            old = summarise(before.get(name, []))
            scores[name] = summarise(after[name]) | {
                f"earlier_{key}": old[key] for key in ("dice", "hd95_mm")
            }
            bar = LEAST_ADDED_DICE
            if name in start.card.structures:
                bar = min(LEAST_DICE, (old["dice"] or 0) - NO_WORSE_DICE)
            is_wanted = name in (*start.card.structures, *added)
            if is_wanted and (scores[name]["dice"] or 0) >= max(bar, 0.5):
                passed.append(name)
        elif name in start.card.structures:
            passed.append(name)
    usual = {name: median(volumes[name]) for name in added}  # one stray contour must not set it
    plausible = {name: (cm3 / 3, cm3 * 3) for name, cm3 in usual.items()}
    return write_card(
        destination,
        kind="ct",
        structures=usable(passed) if scores else (),
        preprocessing=start.card.preprocessing
        | {
            "outputs": outputs,
            "plausible_cm3": start.card.preprocessing.get("plausible_cm3", {}) | plausible,
        },
        training={
            "cases": len(examples),
            "steps": steps,
            "from": start.version,
            **training_record_of((each.name for each in examples), start.card),
        },
        scores=scores,
        limits=[
            *LIMITS,
            *(f"No held-out case had {n} to score." for n in passed if n not in scores),
        ],
    )


def completed(case: Case, earlier: Predictor, trusted: Sequence[str]) -> Case:
    """What nobody drew is filled in by the earlier model, or the new one would forget it."""
    if set(trusted) <= case.masks.keys():
        return case
    found = earlier.predict(case.image).masks_on(case.image)
    drawn = {name: mask for name, mask in found.items() if name in trusted and volume_cm3(mask)}
    return replace(case, masks=drawn | dict(case.masks))


def widened(earlier: Predictor, outputs: int) -> Networks:
    """A copy of its networks, with fresh outputs after the ones that it has."""
    torch.manual_seed(0)
    networks = Networks(earlier.settings, outputs)
    weights = networks.state_dict()
    for name, learnt in earlier.networks.state_dict().items():
        weights[name][tuple(map(slice, learnt.shape))] = learnt
    return networks
