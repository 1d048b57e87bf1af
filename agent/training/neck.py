"""Train the neck model: on which cases, and for how long."""

from __future__ import annotations

from agent.training.ct import split_cases
from agent.training.runs import Run, Trained
from agent.training.training_record import with_frames
from pipelines.ct import predictor
from pipelines.ct.neck.settings import ORGANS, OUTPUTS
from pipelines.ct.neck.train import train

STEPS = 16_000


def train_neck(run: Run, steps: int | None) -> Trained:
    learning, scoring = split_cases(run, OUTPUTS, None)
    model = train(
        (read() for read in run.progress.track(learning, "Reading")),
        (read() for read in run.progress.track(scoring, "Scoring")),
        predictor(run.model_store.active("ct")).midpoint_in,
        run.destination(),
        steps or STEPS,
        run.progress.stage,
    )
    return Trained.on_patients(with_frames(model, run.cases), ORGANS)
