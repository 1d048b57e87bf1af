"""Train the planning-CT model, or tune one: on which cases, from which model, and for how long."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial

from agent.common.structure_names import Aliases, both_sides, standard_name
from agent.training.archive_cases import as_at_the_start, reviewed_scans
from agent.training.folder_cases import Reader, readers_of
from agent.training.runs import BadOptionError, Run, RunProgress, Trained
from agent.training.training_record import with_frames
from pipelines.contract import InputError
from pipelines.ct.settings import STRUCTURES
from pipelines.ct.train import train, with_parotids
from pipelines.ct.tune import tune
from pipelines.learning.validation import hold_out
from pipelines.models import Model
from pipelines.tubarial import TUBARIALS

STEPS = 12_000
TUNING_STEPS = 1_500


def train_ct(run: Run, add: Sequence[str], steps: int | None) -> Trained:
    """A run on the archive tunes the active model, unless it is given another."""
    earlier = run.starting_model("ct") or (None if run.cases else run.model_store.active("ct"))
    added = structures_named(add, earlier, run.aliases)
    names = [*(earlier.card.preprocessing["outputs"] if earlier else STRUCTURES), *added]
    destination = run.destination(earlier)
    progress = run.progress
    learning, scoring = split_cases(run, names, earlier)
    trainer = partial(tune, earlier, added) if earlier else train
    model = trainer(
        (read() for read in progress.track(learning, "Reading")),
        (read() for read in progress.track(scoring, "Scoring")),
        destination,
        steps or (TUNING_STEPS if earlier else STEPS),
        progress.stage,
    )
    return Trained.on_patients(
        with_frames(model, run.cases),
        [*(earlier.card.structures if earlier else STRUCTURES), *added],
    )


def split_cases(
    run: Run, names: Sequence[str], earlier: Model | None
) -> tuple[list[Reader], list[Reader]]:
    """The cases to learn from, and those to score on, which neither model may have seen."""
    if run.cases:
        patients = readers_of(run.cases, names, run.aliases)
    else:
        reviewed = reviewed_scans(run.archive(), names, run.aliases)
        patients = usable_cases(as_at_the_start(reviewed, run.out), run.progress)
    if run.validation:
        others = readers_of(run.validation, names, run.aliases)
        if earlier and (known := earlier.card.seen_among(others)):
            raise InputError(f"The earlier model learnt from {min(known)}. Score on other cases.")
    else:
        seen = earlier.card.seen_among(patients) if earlier else set()
        others = {key: patients.pop(key) for key in sorted(hold_out(patients, seen))}
    learning = [read for key in sorted(patients) for read in patients[key]]
    scoring = [read for readers in others.values() for read in readers]
    for read in run.progress.track(scoring, "Checking"):  # or a bad one is found only at the end
        read()
    run.progress.say(f"Training on {len(learning)} cases, and scoring on {len(scoring)}.")
    return learning, scoring


def usable_cases(
    patients: Mapping[str, Sequence[Reader]], progress: RunProgress
) -> dict[str, list[Reader]]:
    """Nobody can tidy an archive as one does a folder, so its faulty cases are left out."""
    sound: dict[str, list[Reader]] = {}
    cases = [(key, read) for key, readers in patients.items() for read in readers]
    for key, read in progress.track(cases, "Checking"):
        try:
            with_parotids(read())
        except InputError as error:
            progress.say(f"Left out. {error}")
        else:
            sound.setdefault(key, []).append(read)
    return sound


def structures_named(typed: Sequence[str], earlier: Model | None, aliases: Aliases) -> list[str]:
    """The typed structures that a model does not draw yet, under its own names if it has any."""
    own = {standard_name(n): n for n in earlier.card.preprocessing["outputs"]} if earlier else {}
    asked = (name for each in typed for name in both_sides(each.strip(), aliases))
    names = list(dict.fromkeys(own.get(name, name) for name in asked))
    for name in names:
        if name in TUBARIALS:
            raise BadOptionError(
                "--add cannot learn the tubarial glands. Use `contourd train tubarial`."
            )
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", name):
            raise BadOptionError("For --add, use letters, digits and _, as TG-263 does.")
    return [name for name in names if not earlier or name not in earlier.card.structures]
