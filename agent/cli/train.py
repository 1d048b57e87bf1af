"""Train models on a site's cases."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress

from agent.cli.evaluate import aliases_in
from agent.cli.models import find_model, make_plan, open_shelf, print_card
from agent.cli.options import ConfigFile, Out, open_archive, settings
from agent.cli.terminal import progress_bars, say, tracked
from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.archive.model_store import Shelf
    from agent.common.structure_names import Aliases
    from agent.training.folder_cases import Reader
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
    context: typer.Context,
    out: Out,
    cases: Annotated[Path | None, CASES] = None,
    from_archive: FromArchive = False,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="MODEL", help="Go on from this model, and compare with it."),
    ] = None,
    add: Annotated[
        list[str] | None,
        typer.Option(metavar="STRUCTURE", help="Also learn this; may be repeated."),
    ] = None,
    validation: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Cases to score on; else a fifth of them."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Of the segmenter: 12,000; from a model, 1,500.")
    ] = None,
    name: Name = None,
    data: Data = "A site's own CTs",
    credit: Credit = "",
    config: ConfigFile = None,
) -> None:
    """Train the planning-CT model; --from-archive fine-tunes the active one. Repeat to resume."""
    require_one_source(cases, from_archive)
    if add and not (start or from_archive):
        raise typer.BadParameter("it needs --from-archive, or --from a model", param_hint="--add")
    from agent.training.archive_cases import as_at_the_start, reviewed_scans
    from agent.training.folder_cases import readers_of
    from pipelines.ct.settings import STRUCTURES
    from pipelines.ct.train import train
    from pipelines.ct.tune import tune
    from pipelines.learning.validation import hold_out

    shelf, aliases = open_shelf(config, context), aliases_in(config)
    earlier = model_to_go_on_from(shelf, start, "ct") or (
        shelf.active("ct") if from_archive else None
    )
    added = structures_named(add or [], earlier, aliases)
    names = [*(earlier.card.preprocessing["outputs"] if earlier else STRUCTURES), *added]
    plan = make_plan(out, name, data, credit, shelf.is_demo or bool(earlier and earlier.is_demo))
    patients = (
        readers_of(cases, names, aliases)
        if cases
        else reviewed_scans(open_archive(settings(config)), names, aliases)
    )
    if from_archive:
        patients = teachable(as_at_the_start(patients, out))
    if validation:
        refuse_shared(cases, validation)
        others = readers_of(validation, names, aliases)
        if earlier and (known := earlier.card.seen_among(others)):
            raise InputError(f"The earlier model learnt from {min(known)}. Score on other cases.")
    else:
        seen = earlier.card.seen_among(patients) if earlier else set()
        others = {key: patients.pop(key) for key in sorted(hold_out(patients, seen))}
    learning = [read for key in sorted(patients) for read in patients[key]]
    scoring = [read for readers in others.values() for read in readers]
    for read in tracked(scoring, "Checking"):  # a bad one must not wait to be found until the end
        read()
    say(f"Training on {len(learning)} cases, and scoring on {len(scoring)}.")
    with progress_bars() as bars:
        model = (partial(tune, earlier, added) if earlier else train)(
            (read() for read in bars.track(learning, description="Reading")),
            (read() for read in bars.track(scoring, description="Scoring")),
            plan,
            steps or (1_500 if earlier else 12_000),
            partial(reporter, bars),
        )
    finish_training(model, [*(earlier.card.structures if earlier else STRUCTURES), *added])


def teachable(patients: Mapping[str, Sequence[Reader]]) -> dict[str, list[Reader]]:
    """Nobody can tidy an archive as one does a folder, so its faulty cases are left out."""
    from pipelines.ct.train import with_parotids

    sound: dict[str, list[Reader]] = {}
    for key, read in tracked([(k, read) for k in patients for read in patients[k]], "Checking"):
        try:
            with_parotids(read())
        except InputError as error:
            say(f"Left out. {error}")
        else:
            sound.setdefault(key, []).append(read)
    return sound


def structures_named(typed: Sequence[str], earlier: Model | None, aliases: Aliases) -> list[str]:
    """Those that a model does not draw yet. One that it has an output for keeps that name."""
    from agent.common.structure_names import both_sides, standard_name
    from pipelines.tubarial import TUBARIALS

    own = {standard_name(n): n for n in earlier.card.preprocessing["outputs"]} if earlier else {}
    asked = (name for each in typed for name in both_sides(each.strip(), aliases))
    names = list(dict.fromkeys(own.get(name, name) for name in asked))
    for name in names:
        if name in TUBARIALS:
            raise typer.BadParameter("those glands have `train tubarial`", param_hint="--add")
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", name):
            raise typer.BadParameter(
                "use letters, digits and _, as TG-263 does", param_hint="--add"
            )
    return [name for name in names if not earlier or name not in earlier.card.structures]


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
    from agent.training.dce_cases import read_drawn_study
    from agent.training.folder_cases import case_folders
    from pipelines.dce.train import train_on_simulation, train_on_site

    if cases is None:
        say("Simulating curves, and tuning the three classifiers on them.")
        model = train_on_simulation(make_plan(out, name, SIMULATION, ARTERIAL_INPUT))
    else:
        studies = map(read_drawn_study, tracked(case_folders(cases), "Reading"))
        plan = make_plan(out, name, data, credit)
        model = train_on_site(studies, plan, lambda splits: tracked(splits, "Scoring"))
    finish_training(model, on_patients=not simulated)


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
    data: Data = "A site's own CTs and labels",
    credit: Credit = "",
    config: ConfigFile = None,
) -> None:
    """Train the tubarial model. Repeat the command to resume."""
    require_one_source(cases, from_archive)
    if paper and start:
        raise typer.BadParameter("a run that goes on --from a model keeps that model's settings")
    from agent.training.archive_cases import as_at_the_start, released_labels
    from agent.training.folder_cases import case_folders, read_case
    from pipelines.ct import predictor
    from pipelines.tubarial import TUBARIALS
    from pipelines.tubarial.settings import PAPER, Settings
    from pipelines.tubarial.train import Course, glands_of, train

    shelf, aliases = open_shelf(config, context), aliases_in(config)
    earlier = model_to_go_on_from(shelf, start, "tubarial")
    sizes = Settings(**earlier.card.preprocessing["settings"]) if earlier else Settings()
    sizes, names = PAPER if paper else sizes, (f"{structure}_L", f"{structure}_R")
    course = Course(names, sizes, epochs or (20 if sizes.whole_slices else 100), folds, earlier)
    plan = make_plan(out, name, data, credit, shelf.is_demo or bool(earlier and earlier.is_demo))
    readers: list[Reader]
    if cases:
        readers = [partial(read_case, folder, names, aliases) for folder in case_folders(cases)]
    else:
        patients = as_at_the_start(released_labels(open_archive(settings(config))), out)
        readers = [read for its in patients.values() for read in its]
    scoring = case_folders(validation) if validation else []
    refuse_shared(cases, validation)
    say(f"Training on {len(readers)} cases.")
    finder = predictor(shelf.active("ct")).midpoint_in
    glands = list(glands_of((read() for read in tracked(readers, "Reading")), finder, course))
    others = (read_case(folder, names, aliases) for folder in tracked(scoring, "Reading"))
    scored = list(glands_of(others, finder, course))
    with progress_bars() as bars:
        model = train(glands, scored, course, plan, partial(reporter, bars))
    if names == TUBARIALS:
        finish_training(model)
    else:
        print_card(model)


def require_one_source(cases: Path | None, from_archive: bool) -> None:
    if from_archive == (cases is not None):
        raise typer.BadParameter("give either CASES or --from-archive")


def model_to_go_on_from(shelf: Shelf, name: str | None, kind: str) -> Model | None:
    model = find_model(shelf, name) if name else None
    if model and model.card.kind != kind:
        raise InputError(f"{model.card.name} is a {model.card.kind} model.")
    return model


def refuse_shared(*roots: Path | None) -> None:
    from agent.training.folder_cases import case_folders

    learning, scoring = ({p.resolve() for p in case_folders(r)} if r else set() for r in roots)
    if shared := learning & scoring:
        raise InputError(f"{min(shared)} is both a training and a validation case.")


def finish_training(model: Model, wanted: Sequence[str] = (), on_patients: bool = True) -> None:
    from agent.archive.probation import mark_scored_here

    print_card(model)
    if not model.card.structures:
        raise InputError("The model scored too low to be used. Add cases, or train for longer.")
    if on_patients:
        mark_scored_here(model)
    if lacking := [name for name in wanted if name not in model.card.structures]:
        say(f"It will not draw {', '.join(lacking)}, which did not pass the validation.")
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
