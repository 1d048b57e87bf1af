"""List, activate and train models."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.progress import Progress

from agent.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, Out, given_earlier, settings
from agent.cli.terminal import print_json, print_table, progress_bars, say, tracked
from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.archive.models import Shelf
    from pipelines.models import Model

app = typer.Typer(rich_markup_mode=None)
train_app = typer.Typer(
    help="Train a model on a site's cases.", no_args_is_help=True, rich_markup_mode=None
)
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A name, or a model's folder.")]
LOG_SECONDS = 60


def open_shelf(config: Path | None, context: typer.Context) -> Shelf:
    """The bundled models can be looked at before there are any settings."""
    from agent.archive.models import Shelf

    has_site = config or given_earlier(context) or DEFAULT_CONFIG.exists()
    return Shelf(settings(config, context).data_dir if has_site else None)


def find_model(shelf: Shelf, name: str) -> Model:
    from pipelines.models import Model

    return Model.open(Path(name)) if Path(name).is_dir() else shelf.named(name)


@app.callback(invoke_without_command=True)
def models(context: typer.Context, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """List, show and activate models."""
    if not context.invoked_subcommand:
        list_models(context, config, as_json)


@app.command("list")
def list_models(context: typer.Context, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """List the bundled models and the site's own."""
    shelf = open_shelf(config, context)
    listed: list[dict[str, Any]] = [
        model.card.model_dump(include={"name", "kind", "structures", "sha256"})
        | {"active": shelf.active(model.card.kind) == model}
        for model in shelf.all()
    ]
    if as_json:
        print_json(listed)
        return
    print_table(
        ("Model", "Kind", "Active", "Structures"),
        [(m["name"], m["kind"], "yes" * m["active"], ", ".join(m["structures"])) for m in listed],
    )


@app.command()
def show(
    context: typer.Context, name: ModelName, config: ConfigFile = None, as_json: AsJson = False
) -> None:
    """Show a model's card: its data, scores and limits."""
    model = find_model(open_shelf(config, context), name)
    if as_json:
        print_json(model.card.model_dump())
    else:
        print_card(model)


def print_card(model: Model) -> None:
    card = model.card
    rows = [(key, getattr(card, key)) for key in ("name", "kind", "data", "credit", "sha256")]
    rows.append(("structures", ", ".join(card.structures) or "none: it failed its validation"))
    for name, scores in [("training", card.training), *card.scores.items()]:
        rows.append((name, ", ".join(f"{key} {value}" for key, value in scores.items())))
    print_table(("", ""), [*rows, *(("limit", limit) for limit in card.limits)])


@app.command()
def activate(context: typer.Context, name: ModelName, config: ConfigFile = None) -> None:
    """Use a model from the next job on. Earlier results stay as they are."""
    from agent import audit
    from agent.archive.models import Shelf
    from agent.archive.store import Archive

    data_dir = settings(config, context).data_dir
    shelf = Shelf(data_dir)
    model = find_model(shelf, name)
    with Archive(data_dir).writing() as db:
        shelf.activate(model)
        audit.record(db, audit.CONFIGURED, audit.current_user(), model=model.version)
    say(f"{model.card.name} is now the active {model.card.kind} model.")


@train_app.command()
def ct(
    cases: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="A folder of cases.")],
    out: Out,
    validation: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, help="Cases to score on; else a fifth of CASES."
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The model's name; else that of --out.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="Training steps of the segmenter.")] = 12_000,
    data: Annotated[
        str, typer.Option(help="For the card: what the cases are.")
    ] = "A site's own CTs",
    credit: Annotated[str, typer.Option(help="For the card: whose they are.")] = "",
) -> None:
    """Train the planning-CT model. Repeat the command to resume."""
    from agent.cases import case_folders, hold_out, read_case
    from pipelines.ct.settings import STRUCTURES
    from pipelines.ct.train import Plan, train

    plan = Plan(out, model_name(name, out), steps, data, credit)
    folders = case_folders(cases)
    learning, scoring = (folders, case_folders(validation)) if validation else hold_out(folders)
    if shared := {path.resolve() for path in learning} & {path.resolve() for path in scoring}:
        raise InputError(f"{min(shared)} is both a training and a validation case.")
    for folder in tracked(scoring, "Checking"):  # a bad one must not wait to be found until the end
        read_case(folder, STRUCTURES)
    out.mkdir(parents=True, exist_ok=True)
    say(f"Training on {len(learning)} cases, and scoring on {len(scoring)}.")
    with progress_bars() as bars:
        model = train(
            (read_case(path, STRUCTURES) for path in bars.track(learning, description="Reading")),
            (read_case(path, STRUCTURES) for path in bars.track(scoring, description="Scoring")),
            plan,
            lambda stage, total: reporter(bars, stage, total),
        )
    finish_training(model)


def model_name(typed: str | None, out: Path) -> str:
    from pipelines.models import NAME_PATTERN

    name = typed or out.resolve().name
    if not re.fullmatch(NAME_PATTERN, name):
        raise typer.BadParameter(
            "use up to 40 letters, digits, dots and dashes", param_hint="--name"
        )
    return name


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
