"""Options that several commands share."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from agent.archive.store import Archive
    from agent.config.schema import Config

DEFAULT_CONFIG = Path("contourd.toml")

ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config",
        envvar="CONTOURD_CONFIG",
        help="The settings file. The default is ./contourd.toml.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for use in a script.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, but do nothing.")]
Limit = Annotated[int, typer.Option(min=1, max=10**9, help="Show at most this many rows.")]
PatientId = Annotated[
    str | None, typer.Option("--patient", help="Only the patient with this PatientID.")
]
Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="PATH...", exists=True, help="The DICOM files, folders or zip files to read."
    ),
]
TreatmentMonths = Annotated[
    float,
    typer.Option(
        min=0,
        help="The months from month 0 to the end of treatment, so that follow-up visits are timed "
        "from there. Month 0 is the first plan's CT, or the baseline if there is no plan.",
    ),
]
Out = Annotated[Path, typer.Option(file_okay=False, help="The folder to write into.")]


def settings(path: Path | None) -> Config:
    from agent.config.loading import load_config

    return load_config(Path(path or DEFAULT_CONFIG))


def settings_if_any(path: Path | None) -> Config | None:
    """The settings, or None if there are none. Some commands work without them."""
    return settings(path) if path or DEFAULT_CONFIG.exists() else None


def open_archive(config: Config) -> Archive:
    from agent.archive.store import Archive

    return Archive.of(config, must_exist=True)


def create_archive(config: Config) -> Archive:
    """Open the archive, or make it. Some things are set up before the node has ever run."""
    from agent.archive.store import Archive

    return Archive.of(config)


def is_served(config: Config) -> bool:
    """Whether a node is running. It makes no lock file, since workers look for one."""
    from filelock import FileLock, Timeout

    lock = config.data_dir / "serve.lock"
    try:
        with FileLock(lock, timeout=0) if lock.exists() else nullcontext():
            return False
    except Timeout:
        return True
