"""Train the tubarial model: on which cases, at which size, and for how long."""

from __future__ import annotations

from collections.abc import Sequence

from agent.training.archive_cases import as_at_the_start, released_labels
from agent.training.folder_cases import Reader, readers_of
from agent.training.runs import Run, Trained
from pipelines.ct import predictor
from pipelines.tubarial import ESTIMATE, TUBARIALS
from pipelines.tubarial.patches import Gland
from pipelines.tubarial.settings import PAPER, Settings
from pipelines.tubarial.train import TrainingSettings, glands_of, train

EPOCHS, PAPER_EPOCHS = 100, 20


def train_tubarial(
    run: Run, stem: str, epochs: int | None, folds: int, paper: bool, from_scratch: bool
) -> Trained:
    earlier, names = run.starting_model("tubarial"), (f"{stem}_L", f"{stem}_R")
    estimate = run.model_store.named(ESTIMATE) if names == TUBARIALS else None
    if not (earlier or paper or from_scratch):
        earlier = estimate
    sizes = Settings(**earlier.card.preprocessing["settings"]) if earlier else Settings()
    sizes = PAPER if paper else sizes
    epochs = epochs or (PAPER_EPOCHS if sizes.whole_slices else EPOCHS)
    course = TrainingSettings(names, sizes, epochs, folds, earlier, estimate)
    destination = run.destination(earlier)
    if run.cases:
        patients = readers_of(run.cases, names, run.aliases)
    else:
        patients = as_at_the_start(released_labels(run.archive()), run.out)
    others = readers_of(run.validation, names, run.aliases) if run.validation else {}
    learning, scoring = (
        [reader for readers in each.values() for reader in readers] for each in (patients, others)
    )
    run.progress.say(f"Training on {len(learning)} cases.")
    find_midpoint = predictor(run.model_store.active("ct")).midpoint_in

    def glands_in(readers: Sequence[Reader]) -> list[Gland]:
        cases = (read() for read in run.progress.track(readers, "Reading"))
        return list(glands_of(cases, find_midpoint, course))

    model = train(glands_in(learning), glands_in(scoring), course, destination, run.progress.stage)
    return Trained.on_patients(model)
