"""Import a model: one of contourd's own, the published tubarial one, or another maker's."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from agent.cli.commands.models import changing, note_probation, print_card
from agent.cli.options import ConfigFile, settings
from agent.cli.terminal import print_table, say

if TYPE_CHECKING:
    from pipelines.models import Model

Source = Annotated[
    Path,
    typer.Argument(
        exists=True,
        metavar="PATH",
        help="A model's folder, an nnU-Net v2 folder or zip, the raicontours wheel, an ONNX file, "
        "or the published tubarial checkpoint.",
    ),
]
Name = Annotated[str | None, typer.Option(help="The name for a model that has no card.json.")]
Rename = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LABEL=NAME",
        help="Give one of the model's labels this structure name. With no NAME, the label is left "
        "out. You can repeat the option.",
    ),
]
Thorough = Annotated[
    bool,
    typer.Option(
        "--thorough",
        help="Run the model as its makers do, with no shortcut. This is many times slower.",
    ),
]
Card = Annotated[
    Path | None,
    typer.Option(help="For an ONNX file: its card. The default is the .toml file beside it."),
]
Pick = Annotated[
    str,
    typer.Option(
        help="For nnU-Net, if there are several models: choose one by a part of its folder's name, "
        "such as 2d."
    ),
]
Fold = Annotated[
    list[str] | None,
    typer.Option(help="For nnU-Net: use only this fold. You can repeat the option."),
]
Orientation = Annotated[
    str | None,
    typer.Option(
        help="For nnU-Net: the orientation of the axes in its training files, such as RAS."
    ),
]


def import_model(
    source: Source,
    name: Name = None,
    rename: Rename = None,
    thorough: Thorough = False,
    card: Card = None,
    pick: Pick = "",
    fold: Fold = None,
    orientation: Orientation = None,
    config: ConfigFile = None,
) -> None:
    """Copy a model into the node. It is not used until you activate it."""
    from agent.archive import audit
    from agent.archive.models.approval import enrol
    from agent.common.structure_names import standard_name
    from agent.tools.import_model import as_model, renamings
    from pipelines.imported.convert import Choices

    choices = Choices(name, renamings(rename or ()), thorough, card, pick, fold or (), orientation)
    standard = partial(standard_name, aliases=settings(config).spellings)
    with changing(config) as (model_store, archive), TemporaryDirectory() as scratch:
        model = model_store.add(as_model(source, Path(scratch), standard, choices))
        with archive.writing() as db:
            is_on_probation = enrol(db, model, is_imported=True)
            audit.record(db, audit.MODEL_IMPORTED, audit.current_user(), model=model.version)
    print_card(model)
    print_labels(model)
    say(f"To use it: contourd models activate {model.card.name}")
    if is_on_probation:
        note_probation(model)


def print_labels(model: Model) -> None:
    from pipelines.imported import KIND, load

    if model.card.kind != KIND:
        return
    rows = [
        (", ".join(organ.called), organ.name, "" if organ.zone_mm else "in the whole body")
        for organ in load(model).recipe.organs
    ]
    say()
    print_table(("Label", "Structure", "Looked for"), rows)
    say("To correct a name, import it again under another --name, with --rename LABEL=NAME.")
