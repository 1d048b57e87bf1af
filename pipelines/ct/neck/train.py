"""Train the neck model on contoured scans, score it on others, and write it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median

import SimpleITK as sitk
import torch

from pipelines.contract import Case, InputError
from pipelines.ct.neck.labels import is_usable, on_drawn_slices
from pipelines.ct.neck.patches import Example, Patches
from pipelines.ct.neck.predict import Tracer
from pipelines.ct.neck.settings import CORD, ORGANS, OUTPUTS, TUBES, NeckSettings
from pipelines.ct.network import Refiner
from pipelines.ct.settings import other_side
from pipelines.ct.train import LIMITS
from pipelines.imaging.geometry import Floats, widened
from pipelines.learning.loop import Checkpoint, Regime, StartStage, fit, recipe_of, save_weights
from pipelines.learning.validation import Figures, Trial, summarise
from pipelines.models import Model, ModelDestination, training_record_of, write_card

LEAST_MEDIAN_DICE = 0.7
FindMidpoint = Callable[[sitk.Image], Floats | None]
Trials = Mapping[str, Sequence[Trial]]


def train(
    cases: Iterable[Case],
    validation: Iterable[Case],
    find_midpoint: FindMidpoint,
    destination: ModelDestination,
    steps: int,
    start_stage: StartStage,
) -> Model:
    """Resumes from the checkpoint in the destination's folder, if it has one."""
    settings = NeckSettings()
    examples = [Example(case, settings) for case in cases]
    if not any(CORD in each.masks for each in examples):
        raise InputError(
            f"No case has a usable {CORD}. The model needs it to find the other organs."
        )
    torch.manual_seed(0)
    tracer = Tracer(
        Refiner(settings.stage.widths, settings.windows_hu, len(OUTPUTS)), settings, OUTPUTS
    )
    places = [{n: at.mean(0).round(1).tolist() for n, at in e.places.items()} for e in examples]
    checkpoint = Checkpoint(
        destination.folder / "neck.checkpoint", recipe_of(places, settings, steps)
    )
    progress = start_stage("neck", steps)
    fit(tracer.network, Patches(examples, settings), steps, checkpoint, progress, Regime())
    save_weights(tracer.network.half(), destination)
    tracer.network.float()
    scores = scores_of(try_out(tracer, validation, find_midpoint))
    return write_card(
        destination,
        kind="neck",
        structures=passed(scores),
        preprocessing={"outputs": OUTPUTS, "settings": settings.model_dump(mode="json")},
        training={"cases": len(examples), "steps": steps}
        | training_record_of(each.name for each in examples),
        scores=scores,
        limits=LIMITS,
    )


def try_out(tracer: Tracer, cases: Iterable[Case], find_midpoint: FindMidpoint) -> Trials:
    """A tube is scored on the slices that were drawn."""
    trials: dict[str, list[Trial]] = {name: [] for name in ORGANS}
    for case in cases:
        drawn = (trials.keys() & case.masks.keys()) - case.unchecked
        names = [name for name in drawn if is_usable(name, case.masks[name])]
        midpoint = find_midpoint(case.image)
        masks = {} if midpoint is None else tracer.predict(case.image, midpoint, names).masks
        for name in names:
            truth = case.masks[name]
            found = widened(masks[name], case.image) if name in masks else None
            if found is not None and name in TUBES:
                found = on_drawn_slices(found, truth)
            trials[name].append(Trial.of(truth, found))
    return trials


def scores_of(trials: Trials) -> dict[str, Figures]:
    return {
        name: {"median_dice": round(median(each.dice for each in tried), 4)} | summarise(tried)
        for name, tried in trials.items()
        if tried
    }


def passed(scores: Mapping[str, Figures]) -> list[str]:
    """A pair passes or fails as one."""
    good = [
        name
        for name, figures in scores.items()
        if (figures["median_dice"] or 0) >= LEAST_MEDIAN_DICE
    ]
    return [name for name in good if other_side(name) in good]
