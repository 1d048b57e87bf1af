"""The `contourd` command."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from agent import NAME, NOTICE, VERSION
from agent.cli import published_models
from agent.cli.arguments import checked_arguments
from agent.cli.commands import (
    agreement,
    baselines,
    commissioning,
    doses,
    evaluate,
    folders,
    jobs,
    model_import,
    models,
    operations,
    pull,
    records,
    service,
    train,
    users,
)
from agent.cli.terminal import complain
from pipelines.contract import InputError

app = typer.Typer(
    help=f"A DICOM node that contours head-and-neck scans. {NOTICE}",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    service.demo,
    service.init,
    service.check,
    service.serve,
    service.worker,
    operations.status,
    operations.pause,
    operations.resume,
    operations.commission,
    operations.verify,
    operations.backup,
    operations.restore,
    operations.retention,
    operations.erase,
    folders.run,
    folders.explain,
    folders.export,
    records.series,
    baselines.trend,
    evaluate.evaluate,
    agreement.agreement,
    commissioning.report,
    doses.dose,
    doses.cohort,
    pull.pull,
):
    app.command()(command)
app.add_typer(jobs.app, name="jobs")
app.add_typer(baselines.app, name="baselines")
models.app.command()(published_models.get)
models.app.command("import")(model_import.import_model)
app.add_typer(models.app, name="models")
app.add_typer(train.app, name="train")
app.add_typer(users.app, name="users")
app.add_typer(records.audit_app, name="audit")


def show_version(asked: bool) -> None:
    if asked:
        print(NAME, VERSION)
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def with_whole_summaries(command: Any) -> Any:
    """A list of commands would cut off each summary that does not fit on one line."""
    command.short_help = command.help.partition("\n")[0]
    if isinstance(command, TyperGroup):
        for each in command.commands.values():
            with_whole_summaries(each)
    return command


def main() -> None:
    os.umask(0o077)  # nearly all that any command writes is about a patient
    atexit.register(gc.freeze)  # or the exit would walk every object once more
    try:
        command = with_whole_summaries(typer.main.get_command(app))
        command(checked_arguments(command, sys.argv[1:]))
    except InputError as error:
        complain(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        sys.exit(1)
    except Exception as error:
        from sqlalchemy.exc import DatabaseError

        if not isinstance(error, DatabaseError):
            raise
        complain(f"The index cannot be used: {error.orig}. If it is damaged, restore a backup.")
        sys.exit(1)
