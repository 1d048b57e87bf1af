"""Train models on a site's cases."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress

from agent.cli.models import print_card
from agent.cli.options import Out
from agent.cli.terminal import progress_bars, say, tracked
from pipelines.contract import InputError

if TYPE_CHECKING:
    from pipelines.models import Model, Plan

app = typer.Typer(
    help="Train a model on a site's cases.", no_args_is_help=True, rich_markup_mode=None
)
Name = Annotated[str | None, typer.Option(help="The model's name; else that of --out.")]
Data = Annotated[str, typer.Option(help="For the card: what the cases are.")]
Credit = Annotated[str, typer.Option(help="For the card: whose they are.")]
CASES = typer.Argument(exists=True, file_okay=False, help="A folder with a folder for each case.")
LOG_SECONDS = 60
SIMULATION = "Curves simulated by the extended Tofts model and the spoiled gradient-echo equation"
ARTERIAL_INPUT = "Population arterial input: Parker et al., Magn Reson Med 2006"


@app.command()
def ct(
    cases: Annotated[Path, CASES],
    out: Out,
    validation: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, help="Cases to score on; else a fifth of CASES."
        ),
    ] = None,
    steps: Annotated[int, typer.Option(min=1, help="Training steps of the segmenter.")] = 12_000,
    name: Name = None,
    data: Data = "A site's own CTs",
    credit: Credit = "",
) -> None:
    """Train the planning-CT model. Repeat the command to resume."""
    from agent.cases import case_folders, hold_out, read_case
    from pipelines.ct.settings import STRUCTURES
    from pipelines.ct.train import train

    plan, folders = make_plan(out, name, data, credit), case_folders(cases)
    learning, scoring = (folders, case_folders(validation)) if validation else hold_out(folders)
    if shared := {path.resolve() for path in learning} & {path.resolve() for path in scoring}:
        raise InputError(f"{min(shared)} is both a training and a validation case.")
    for folder in tracked(scoring, "Checking"):  # a bad one must not wait to be found until the end
        read_case(folder, STRUCTURES)
    say(f"Training on {len(learning)} cases, and scoring on {len(scoring)}.")
    with progress_bars() as bars:
        model = train(
            (read_case(path, STRUCTURES) for path in bars.track(learning, description="Reading")),
            (read_case(path, STRUCTURES) for path in bars.track(scoring, description="Scoring")),
            plan,
            steps,
            lambda stage, total: reporter(bars, stage, total),
        )
    finish_training(model)


@app.command()
def dce(
    out: Out,
    cases: Annotated[Path | None, CASES] = None,
    simulated: Annotated[
        bool, typer.Option("--simulated", help="Use simulated curves, as the bundled model does.")
    ] = False,
    name: Name = None,
    data: Data = "A site's own DCE studies",
    credit: Credit = "",
) -> None:
    """Train the DCE model on studies with tumour, vessel, cavity and normal tissue drawn."""
    if simulated == (cases is not None):
        raise typer.BadParameter("give either CASES or --simulated")
    from agent.cases import case_folders
    from agent.dce_cases import read_drawn_study
    from pipelines.dce.train import train_on_simulation, train_on_site

    if cases is None:
        say("Simulating curves, and tuning the three classifiers on them.")
        model = train_on_simulation(make_plan(out, name, SIMULATION, ARTERIAL_INPUT))
    else:
        studies = map(read_drawn_study, tracked(case_folders(cases), "Reading"))
        plan = make_plan(out, name, data, credit)
        model = train_on_site(studies, plan, lambda splits: tracked(splits, "Scoring"))
    finish_training(model)


def make_plan(out: Path, name: str | None, data: str, credit: str) -> Plan:
    from pipelines.models import NAME_PATTERN, Plan

    name = name or out.resolve().name
    if not re.fullmatch(NAME_PATTERN, name):
        raise typer.BadParameter(
            "use up to 40 letters, digits, dots and dashes", param_hint="--name"
        )
    out.mkdir(parents=True, exist_ok=True)
    return Plan(out, name, data, credit)


def finish_training(model: Model) -> None:
    print_card(model)
    if not model.card.structures:
        raise InputError("The model scored too low to be used. Add cases, or train for longer.")
    say(f"To use it: contourd models activate {model.folder}")


def reporter(bars: Progress, stage: str, total: int) -> Callable[[int, float], None]:
    """A bar on a terminal; elsewhere, a line a minute."""
    task, said = bars.add_task(stage, total=total), time.monotonic()

    def report(done: int, loss: float) -> None:
        nonlocal said
        bars.update(task, completed=done, description=f"{stage}, loss {loss:.3f}")
        if bars.disable and (done == total or time.monotonic() - said > LOG_SECONDS):
            said = time.monotonic()
            say(f"{stage}: step {done} of {total}, loss {loss:.3f}")

    return report
