"""Train models on a site's cases."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import Progress

from agent.cli.commands.models import print_card
from agent.cli.options import ConfigFile, Out, settings, settings_if_any
from agent.cli.terminal import Item, progress_bars, say
from pipelines.contract import InputError
from pipelines.imaging.device_choice import choose_device, with_cpu_fallback

if TYPE_CHECKING:
    from agent.config.schema import Config
    from agent.training.runs import Trained

app = typer.Typer(
    help="Train a model on a site's cases.", no_args_is_help=True, rich_markup_mode=None
)
Name = Annotated[
    str | None, typer.Option(help="The model's name. The default is the name of the --out folder.")
]
Data = Annotated[str, typer.Option(help="A description of the cases, for the model's card.")]
Credit = Annotated[str, typer.Option(help="Who provided the cases, for the model's card.")]
CASES = typer.Argument(
    exists=True, file_okay=False, help="A folder that holds one folder for each training case."
)
FromArchive = Annotated[
    bool, typer.Option("--from-archive", help="Use the training cases that the node has kept.")
]
Validation = Annotated[
    Path | None,
    typer.Option(
        exists=True,
        file_okay=False,
        help="A folder of cases to score the model on. Without it, a fifth of the training cases "
        "are set aside for that.",
    ),
]
LOG_SECONDS = 60
TUBARIAL_STEM = "Glnd_Tubarial"


@app.command()
def ct(
    out: Out,
    cases: Annotated[Path | None, CASES] = None,
    from_archive: FromArchive = False,
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="MODEL",
            help="Start from this model, and compare the new one with it.",
        ),
    ] = None,
    add: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STRUCTURE", help="Also learn this structure. You can repeat the option."
        ),
    ] = None,
    validation: Validation = None,
    steps: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="The number of training steps. The default is 12,000, or 1,500 when it starts "
            "from a model.",
        ),
    ] = None,
    name: Name = None,
    data: Data = "A site's own CTs",
    credit: Credit = "",
    config: ConfigFile = None,
) -> None:
    """Train the planning-CT model. Repeat the command to resume.

    With --from-archive, it fine-tunes the active model.
    """
    require_one_source(cases, from_archive)
    if add and not (start or from_archive):
        raise typer.BadParameter("it needs --from-archive, or --from a model", param_hint="--add")
    from agent.training.ct import train_ct
    from agent.training.runs import Run

    site = site_for(config, from_archive)
    with terminal_progress() as terminal:
        run = Run(
            site, terminal, out, name, data, credit, cases=cases, validation=validation, start=start
        )
        trained = on_chosen_device(site, lambda: train_ct(run, add or [], steps))
    report(trained)


@app.command()
def neck(
    out: Out,
    cases: Annotated[Path, CASES],
    validation: Validation = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="The number of training steps. The default is 16,000.")
    ] = None,
    name: Name = None,
    data: Data = "A site's own CTs",
    credit: Credit = "",
    config: ConfigFile = None,
) -> None:
    """Train the model of the cord and the neck's other organs. Repeat the command to resume."""
    from agent.training.neck import train_neck
    from agent.training.runs import Run

    site = settings_if_any(config)
    with terminal_progress() as terminal:
        run = Run(site, terminal, out, name, data, credit, cases, validation)
        trained = on_chosen_device(site, lambda: train_neck(run, steps))
    report(trained)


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
    from agent.training.dce import train_dce
    from agent.training.runs import Run

    with terminal_progress() as terminal:
        trained = train_dce(Run(None, terminal, out, name, data, credit, cases))
    report(trained)


@app.command()
def tubarial(
    out: Out,
    cases: Annotated[Path | None, CASES] = None,
    from_archive: FromArchive = False,
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="MODEL",
            help="Start from this model in place of the bundled estimate.",
        ),
    ] = None,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="Start a wider network from random weights.")
    ] = False,
    epochs: Annotated[
        int | None,
        typer.Option(min=1, help="The number of epochs. The default is 100, or 20 with --paper."),
    ] = None,
    folds: Annotated[
        int, typer.Option(min=2, help="The number of folds in the cross-validation.")
    ] = 5,
    validation: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="A folder of cases to score the model on, in place of cross-validation.",
        ),
    ] = None,
    paper: Annotated[
        bool,
        typer.Option(
            "--paper", help="Train the paper's full network on whole slices. This needs a GPU."
        ),
    ] = False,
    structure: Annotated[
        str,
        typer.Option(help="Train on another pair of glands, such as Parotid, to test the method."),
    ] = TUBARIAL_STEM,
    name: Name = None,
    data: Data = "A site's own CTs and labels",
    credit: Credit = "",
    config: ConfigFile = None,
) -> None:
    """Train the tubarial model. Repeat the command to resume."""
    require_one_source(cases, from_archive)
    if paper and start:
        raise typer.BadParameter(
            "give either --from or --paper, since a model keeps its own network"
        )
    if from_scratch and start:
        raise typer.BadParameter("give either --from or --from-scratch")
    from agent.training.runs import Run
    from agent.training.tubarial import train_tubarial

    site = site_for(config, from_archive)
    with terminal_progress() as terminal:
        run = Run(
            site, terminal, out, name, data, credit, cases=cases, validation=validation, start=start
        )
        trained = on_chosen_device(
            site, lambda: train_tubarial(run, structure, epochs, folds, paper, from_scratch)
        )
    if structure == TUBARIAL_STEM:
        report(trained)
    else:
        print_card(trained.model)


def require_one_source(cases: Path | None, from_archive: bool) -> None:
    if from_archive == (cases is not None):
        raise typer.BadParameter("give either CASES or --from-archive")


def site_for(config: Path | None, is_needed: bool) -> Config | None:
    return settings(config) if is_needed else settings_if_any(config)


def on_chosen_device(site: Config | None, train: Callable[[], Trained]) -> Trained:
    choose_device(site.jobs.device if site else "auto")
    return with_cpu_fallback(train, lambda: say("The GPU is out of memory. Going on with the CPU."))


def report(trained: Trained) -> None:
    print_card(trained.model)
    if not trained.model.card.structures:
        raise InputError("The model scored too low to be used. Add cases, or train for longer.")
    if trained.withheld:
        say(f"It will not draw {', '.join(trained.withheld)}, which did not pass the validation.")
    say(f"To use it: contourd models activate {trained.model.folder}")


@dataclass(frozen=True)
class Terminal:
    """Bars on a terminal; elsewhere, a line a minute."""

    bars: Progress

    def say(self, message: str) -> None:
        say(message)

    def track(self, items: Sequence[Item], description: str) -> Iterable[Item]:
        return self.bars.track(items, description=description)

    def stage(self, name: str, steps: int) -> Callable[[int, float], None]:
        task = self.bars.add_task(name, total=steps)
        last_printed = time.monotonic()

        def progress(done: int, loss: float) -> None:
            nonlocal last_printed
            self.bars.update(task, completed=done, description=f"{name}, loss {loss:.3f}")
            if self.bars.disable and (
                done == steps or time.monotonic() - last_printed > LOG_SECONDS
            ):
                last_printed = time.monotonic()
                say(f"{name}: step {done} of {steps}, loss {loss:.3f}")

        return progress


@contextmanager
def terminal_progress() -> Iterator[Terminal]:
    with progress_bars() as bars:
        yield Terminal(bars)
