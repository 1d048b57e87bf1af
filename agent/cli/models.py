"""List, show and activate models."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, given_earlier, settings
from agent.cli.terminal import print_json, print_table, say

if TYPE_CHECKING:
    from agent.archive.models import Shelf
    from pipelines.models import Model

app = typer.Typer(rich_markup_mode=None)
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A name, or a model's folder.")]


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
