"""Train the DCE model on a site's studies or, with none, on simulated curves."""

from __future__ import annotations

from agent.training.dce_cases import read_drawn_study
from agent.training.folder_cases import case_folders
from agent.training.runs import Run, Trained, make_destination
from pipelines.dce.train import train_on_simulation, train_on_site

SIMULATION = "Curves simulated by the extended Tofts model and the spoiled gradient-echo equation"
ARTERIAL_INPUT = "Population arterial input: Parker et al., Magn Reson Med 2006"


def train_dce(run: Run) -> Trained:
    if run.cases is None:
        run.progress.say("Simulating curves, and tuning the three classifiers on them.")
        destination = make_destination(run.out, run.name, SIMULATION, ARTERIAL_INPUT)
        return Trained(train_on_simulation(destination))
    track = run.progress.track
    studies = map(read_drawn_study, track(case_folders(run.cases), "Reading"))
    model = train_on_site(studies, run.destination(), lambda splits: track(splits, "Scoring"))
    return Trained.on_patients(model)
