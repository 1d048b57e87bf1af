"""`models get`: list the published models, or fetch, check, try and activate one."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from agent.cli.commands.models import activate_model, changing
from agent.cli.options import AsJson, ConfigFile, settings
from agent.cli.terminal import print_json, print_table, say
from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.archive.models.store import ModelStore
    from agent.archive.store import Archive
    from agent.config.schema import Config
    from pipelines.imported.published import PublishedModel
    from pipelines.models import Model

PublishedName = Annotated[
    str | None,
    typer.Argument(
        metavar="[MODEL]", help="The published model to fetch. Without it, the models are listed."
    ),
]
Yes = Annotated[bool, typer.Option("--yes", help="Accept the licence without being asked.")]
FromFile = Annotated[
    Path | None,
    typer.Option(
        "--from",
        exists=True,
        dir_okay=False,
        help="The model's file, if you downloaded it yourself.",
    ),
]
OwnName = Annotated[
    str | None, typer.Option(help="Another name for the model, if its own is in use.")
]


def get(
    wanted: PublishedName = None,
    yes: Yes = False,
    file: FromFile = None,
    name: OwnName = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """List the published models, or fetch one and use it, on probation."""
    from agent.tools.published.fetching import FETCHED_AS, published_model

    if wanted is None:
        if file or name:
            raise InputError("Say which model it is. `contourd models get` lists them.")
        print_published(as_json)
        return
    if as_json:
        raise InputError("--json is for the list of models.")
    published = published_model(wanted)
    site = settings(config)
    print_terms(published)
    if not yes:
        ask_for_consent()
    with changing(config) as (model_store, archive):
        fetched = (e for e in model_store.all() if e.card.training.get(FETCHED_AS) == wanted)
        if model := next(fetched, None):
            say(f"It is here already, as {model.card.name}.")
        else:
            model = bring_in(published, file, name or wanted, site, model_store, archive)
        activate_model(model, model_store, archive)


def print_published(as_json: bool) -> None:
    from pipelines.imported.published import MODELS

    if as_json:
        keys = {"name", "summary", "file", "licence", "megabytes", "sha256", "tried"}
        print_json(
            [
                each.model_dump(include=keys)
                | {"url": each.url, "structures": each.structures, "cautions": each.cautions}
                for each in MODELS.values()
            ]
        )
        return
    rows = [
        (
            each.name,
            len(each.structures),
            each.summary,
            each.licence,
            f"{each.megabytes} MB",
            "yes" if each.tried else "no",
        )
        for each in MODELS.values()
    ]
    print_table(("Model", "Organs", "Draws", "Licence", "Size", "Run on a real CT"), rows)
    say("To read a model's terms, and then fetch it: contourd models get MODEL")


def print_terms(published: PublishedModel) -> None:
    say(f"{published.name} draws {', '.join(published.structures)}.")
    say(f"Credit: {published.publisher.credit}")
    say(f"Licence: {published.licence}. See {published.publisher.page}")
    say(f"File: {published.url or published.file}, about {published.megabytes} MB")
    for caution in published.cautions:
        say(caution)


def ask_for_consent() -> None:
    if not sys.stdin.isatty():
        raise InputError("Nothing was fetched. If the licence allows your use, add --yes.")
    if not typer.confirm("Does this licence allow your use, and do you accept it?"):
        raise InputError("Nothing was fetched.")


def bring_in(
    published: PublishedModel,
    own_file: Path | None,
    name: str,
    site: Config,
    model_store: ModelStore,
    archive: Archive,
) -> Model:
    """The site's models change only after the trial, so a fault leaves them as they were."""
    from agent.archive import audit
    from agent.archive.models.approval import enrol
    from agent.tools.import_model import check_name
    from agent.tools.published import fetching

    check_name(name)
    with (
        fetching.download_folder(site.data_dir, published) as folder,
        TemporaryDirectory(dir=folder) as scratch,
    ):
        file = own_file or fetch_with_progress(published, folder, site)
        with nullcontext() if own_file else fetching.discarded_if_unusable(file):
            model = fetching.converted(published, file, Path(scratch), name)
        sha256 = model.card.training[fetching.FILE_SHA256]
        if published.sha256:
            say("The file has the SHA-256 that contourd expects.")
        else:
            say(f"contourd has no SHA-256 to check this file by. It records this one: {sha256}")
        for known in model_store.all():
            if known.card.sha256 == model.card.sha256:
                say(f"It is here already, as {known.card.name}.")
                return known
            if known.card.name == name:
                raise InputError(f"Another model is called '{name}'. Give another --name.")
        print_trial(model, site)
        with archive.writing() as db:
            enrol(db, model, is_imported=True)
            details = {"model": model.version, "licence": published.licence, "sha256": sha256}
            audit.record(db, audit.MODEL_IMPORTED, audit.current_user(), **details)
        return model_store.add(model)


def fetch_with_progress(published: PublishedModel, folder: Path, site: Config) -> Path:
    from agent.tools.published.fetching import fetch

    say(f"Fetching {published.file}")
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), DownloadColumn()
    # pip shows its own progress.
    with Progress(*columns, console=console, disable=not published.url) as bars:
        bar = bars.add_task("Fetching", total=None)

        def report(done: int, size: int | None) -> None:
            bars.update(bar, completed=done, total=size)

        # The unpacked checkpoint, the converted model and its stored copy need room too.
        spare_bytes = site.limits.least_free_gb * 1e9 + 3 * published.megabytes * 1e6
        return fetch(published, folder, report, spare_bytes)


def print_trial(model: Model, site: Config) -> None:
    from agent.demo.model_trial import try_model

    say("Running it once on the demo's head. Without a GPU, this can take some minutes.")
    trial = try_model(model, site.jobs.device)
    say(f"It took {trial.seconds:.0f} s and {trial.peak_gb:.1f} GB of memory. {trial.device}")
    say(
        f"It drew {len(trial.found)} of its {len(model.card.structures)} structures. That head "
        "is a blurred average with a short neck, so a real CT shows more, and takes longer."
    )
    for doubt in trial.doubts:
        say(f"Check this on your own scans: {doubt}")
