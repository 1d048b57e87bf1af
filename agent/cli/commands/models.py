"""List, show, import, activate, approve and roll back models."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.cli.commands.agreement import print_agreement
from agent.cli.commands.commissioning import print_caveats, print_rows
from agent.cli.options import (
    AsJson,
    ConfigFile,
    create_archive,
    settings,
    settings_if_any,
)
from agent.cli.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from agent.archive.models.store import ModelStore
    from agent.archive.store import Archive
    from pipelines.models import Model

app = typer.Typer(rich_markup_mode=None)
ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="The model's name, as `contourd models` lists it.")
]
NameOrFolder = Annotated[
    str, typer.Argument(metavar="MODEL", help="The model's name, or the path of its folder.")
]


def open_model_store(config: Path | None) -> ModelStore:
    """The bundled models can be looked at before there are any settings."""
    from agent.archive.models.store import ModelStore

    site = settings_if_any(config)
    return ModelStore(site.data_dir if site else None)


@app.callback(invoke_without_command=True)
def models(context: typer.Context, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """List, show, get, import, activate, deactivate, approve and roll back models."""
    if not context.invoked_subcommand:
        list_models(config, as_json)


@app.command("list")
def list_models(config: ConfigFile = None, as_json: AsJson = False) -> None:
    """List the bundled models and the site's own."""
    from agent.archive.models.approval import probation_records_at

    model_store = open_model_store(config)
    probation = probation_records_at(settings(config)) if model_store.folder else {}
    listed: list[dict[str, Any]] = [
        model.card.model_dump(include={"name", "kind", "structures", "sha256"})
        | {
            "active": model_store.is_active(model),
            "on_probation": probation.get(model.version, model.card.is_estimate),
        }
        for model in model_store.all()
    ]
    if as_json:
        print_json(listed)
        return
    print_table(
        ("Model", "Kind", "Active", "Probation", "Structures"),
        [
            (
                m["name"],
                m["kind"],
                "yes" if m["active"] else "",
                "yes" if m["on_probation"] else "",
                ", ".join(m["structures"]),
            )
            for m in listed
        ],
    )


@app.command()
def show(name: NameOrFolder, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show a model's card: its data, scores and limits."""
    model = open_model_store(config).find(name)
    if as_json:
        print_json(model.card.shown())
    else:
        print_card(model)


def print_card(model: Model) -> None:
    card = model.card
    rows = [(key, getattr(card, key)) for key in ("name", "kind", "data", "credit", "sha256")]
    rows.append(("structures", ", ".join(card.structures) or "none: it failed its validation"))
    rows.append(("training", card.training_summary))
    print_table(("", ""), [*rows, *(("limit", limit) for limit in card.limits)])
    for keys, scores in groupby(card.scores.items(), lambda row: tuple(row[1])):
        say()
        print_table(("Score", *keys), [(name, *each.values()) for name, each in scores])


@contextmanager
def changing(config: Path | None) -> Iterator[tuple[ModelStore, Archive]]:
    from agent.archive.models.store import ModelStore

    with create_archive(settings(config)) as archive:
        yield ModelStore(archive.folder), archive


def note_probation(model: Model) -> None:
    say(f"To score it on past patients: contourd report --model {model.card.name} --out DIR")
    say(f"Its results are held until you run: contourd models approve {model.card.name}")


@app.command()
def activate(name: NameOrFolder, config: ConfigFile = None) -> None:
    """Use a model from the next job on. Earlier results stay as they are."""
    with changing(config) as (model_store, archive):
        activate_model(model_store.find(name), model_store, archive)


def activate_model(model: Model, model_store: ModelStore, archive: Archive) -> None:
    from agent.archive import audit
    from agent.archive.models.approval import enrol

    model_store.add(model)
    with archive.writing() as db:
        is_on_probation = enrol(db, model, is_imported=False)
    model_store.activate(model)
    audit.note(archive, audit.MODEL_ACTIVATED, audit.current_user(), model=model.version)
    say_active(model_store, model.card.kind)
    if is_on_probation:
        note_probation(model)


@app.command()
def deactivate(name: ModelName, config: ConfigFile = None) -> None:
    """Stop using a model from the next job on. It stays in the list."""
    from agent.archive import audit

    with changing(config) as (model_store, archive):
        model = model_store.named(name)
        model_store.deactivate(model)
        audit.note(archive, audit.MODEL_DEACTIVATED, audit.current_user(), model=model.version)
    say_active(model_store, model.card.kind)


def say_active(model_store: ModelStore, kind: str) -> None:
    names = [model.card.name for model in model_store.in_use(kind)]
    say(f"Active models of the kind {kind}: {', '.join(names) or 'none'}. Other kinds stay in use.")


def print_commissioning(db: Session, model: Model) -> None:
    """Print a model's figures from the latest report that scored it."""
    from agent.archive.models import commissioning
    from agent.reports.agreement.commissioning import rows_of

    for stored in commissioning.newest_first(db):
        report = commissioning.read(db, stored, with_pictures=False)
        if rows := [row for row in rows_of(report) if model.version in row.model]:
            day = date.fromtimestamp(report.made_at)
            say(f"Commissioning report {report.number} of {day}: medians, with their ranges.")
            print_rows(rows)
            print_caveats(report)
            return
    say(
        f"It has no commissioning report. To make one: contourd report --model {model.card.name} "
        "--out DIR"
    )


@app.command()
def approve(name: ModelName, config: ConfigFile = None) -> None:
    """End a model's probation, and show how well it agrees with this site's clinicians."""
    from agent.archive import audit
    from agent.archive.models import approval
    from agent.reports.agreement.monthly import agreement_by_month

    with changing(config) as (model_store, archive):
        model = model_store.named(name)
        with archive.writing() as db:
            approval.approve(db, model, audit.current_user())
        say(f"{name} is approved.")
        say("Results that are already held stay held. To list them: contourd jobs --state held")
        say()
        with archive.reading() as db:
            rows = [row for row in agreement_by_month(db) if model.version in row.model]
            print_commissioning(db, model)
        print_agreement(rows, "No clinician's contours have come back on this model's results.")


@app.command()
def rollback(
    kind: Annotated[
        str, typer.Argument(help="The kind of model, as `contourd models` lists it, such as ct.")
    ],
    config: ConfigFile = None,
) -> None:
    """Undo the last activation of a kind of model."""
    from agent.archive import audit

    with changing(config) as (model_store, archive):
        model_store.roll_back(kind)
        model = model_store.active(kind)
        audit.note(
            archive,
            audit.ROLLED_BACK,
            audit.current_user(),
            kind=kind,
            model=model and model.version,
        )
    say_active(model_store, kind)
