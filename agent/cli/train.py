"""Train models on a site's cases."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress

from agent.cli.models import find_model, make_plan, open_shelf, print_card
from agent.cli.options import ConfigFile, Out, open_archive, settings
from agent.cli.terminal import progress_bars, say, tracked
from pipelines.contract import InputError

if TYPE_CHECKING:
    from pipelines.models import Model

app = typer.Typer(
    help="Train a model on a site's cases.", no_args_is_help=True, rich_markup_mode=None
)
Name = Annotated[str | None, typer.Option(help="The model's name; else that of --out.")]
Data = Annotated[str, typer.Option(help="For the card: what the cases are.")]
Credit = Annotated[str, typer.Option(help="For the card: whose they are.")]
CASES = typer.Argument(exists=True, file_okay=False, help="A folder with a folder for each case.")
FromArchive = Annotated[
    bool, typer.Option("--from-archive", help="Use the training cases that the node has kept.")
]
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
    refuse_shared(learning, scoring)
    for folder in tracked(scoring, "Checking"):  # a bad one must not wait to be found until the end
        read_case(folder, STRUCTURES)
    say(f"Training on {len(learning)} cases, and scoring on {len(scoring)}.")
    with progress_bars() as bars:
        model = train(
            (read_case(path, STRUCTURES) for path in bars.track(learning, description="Reading")),
            (read_case(path, STRUCTURES) for path in bars.track(scoring, description="Scoring")),
            plan,
            steps,
            partial(reporter, bars),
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


@app.command()
def tubarial(
    context: typer.Context,
    out: Out,
    cases: Annotated[Path | None, CASES] = None,
    from_archive: FromArchive = False,
    start: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Go on from this model.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="100; with --paper, 20.")] = None,
    folds: Annotated[int, typer.Option(min=2, help="Folds of the cross-validation.")] = 5,
    validation: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Score on these, in place of folds."),
    ] = None,
    paper: Annotated[
        bool, typer.Option("--paper", help="The paper's full network on whole slices; needs a GPU.")
    ] = False,
    structure: Annotated[
        str, typer.Option(help="To try the trainer on another pair of glands, such as Parotid.")
    ] = "Glnd_Tubarial",
    name: Name = None,
    data: Data = "A site's own CTs, labelled from their PSMA PET",
    credit: Credit = "",
    config: ConfigFile = None,
) -> None:
    """Train the tubarial model. Repeat the command to resume."""
    if from_archive == (cases is not None):
        raise typer.BadParameter("give either CASES or --from-archive")
    if paper and start:
        raise typer.BadParameter("a run that goes on --from a model keeps that model's settings")
    from agent.archive.cases import Reader, released_labels
    from agent.cases import case_folders, read_case
    from pipelines.ct import predictor
    from pipelines.tubarial import TUBARIALS
    from pipelines.tubarial.settings import PAPER, Settings
    from pipelines.tubarial.train import Course, glands_of, train

    shelf = open_shelf(config, context)
    earlier = find_model(shelf, start) if start else None
    if earlier and earlier.card.kind != "tubarial":
        raise InputError(f"{earlier.card.name} is a {earlier.card.kind} model.")
    sizes = Settings(**earlier.card.preprocessing["settings"]) if earlier else Settings()
    sizes, names = PAPER if paper else sizes, (f"{structure}_L", f"{structure}_R")
    course = Course(names, sizes, epochs or (20 if sizes.whole_slices else 100), folds, earlier)
    plan = make_plan(out, name, data, credit, shelf.is_demo or bool(earlier and earlier.is_demo))
    readers: list[Reader]
    if cases:
        readers = [partial(read_case, folder, names) for folder in case_folders(cases)]
    else:
        readers = released_labels(open_archive(settings(config)))
    scoring = case_folders(validation) if validation else []
    refuse_shared(case_folders(cases) if cases else [], scoring)
    say(f"Training on {len(readers)} cases.")
    finder = predictor(shelf.active("ct"))
    glands = list(glands_of((read() for read in tracked(readers, "Reading")), finder, course))
    others = (read_case(folder, names) for folder in tracked(scoring, "Reading"))
    scored = list(glands_of(others, finder, course))
    with progress_bars() as bars:
        model = train(glands, scored, course, plan, partial(reporter, bars))
    if names == TUBARIALS:
        finish_training(model)
    else:
        print_card(model)


def refuse_shared(learning: Sequence[Path], scoring: Sequence[Path]) -> None:
    if shared := {path.resolve() for path in learning} & {path.resolve() for path in scoring}:
        raise InputError(f"{min(shared)} is both a training and a validation case.")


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
