"""Compare `simulators` with the CT scanners that the node has seen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from sqlalchemy import text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from agent.archive.database import open_postgresql, open_sqlite
from agent.archive.startup_checks import INDEX, require_openable
from agent.archive.store import SCHEMA
from agent.config.schema import Config
from agent.reports.listings.scanners import Scanner, scanners_seen
from pipelines.contract import InputError

NONE_NAMED = (
    "None is named, so every CT is contoured except PET/CTs, SPECT/CTs and daily images. Name the "
    'scanners that you plan on, as in simulators = ["CT-SIM*"].'
)


def simulator_checks(config: Config) -> Iterator[tuple[str, bool, str]]:
    """It is a fault only if no scanner that has sent a CT is a simulator: one may be new."""
    scanners, simulators = scanners_in_index(config), config.simulators
    if not simulators:
        yield "simulators", True, NONE_NAMED
    elif not scanners:
        yield "simulators", True, f"{', '.join(simulators)}. No CT scanner has been seen yet."
    else:
        has_one = any(each.is_among(simulators) for each in scanners)
        for pattern in simulators:
            if not any(each.is_among([pattern]) for each in scanners):
                detail = f'"{pattern}" matches no scanner that has been seen. Check its spelling.'
                yield "simulators", has_one, detail
    for scanner in scanners:
        yield f"scanner {scanner.name}", True, described(scanner, simulators)


def described(scanner: Scanner, simulators: Sequence[str]) -> str:
    names = " or ".join(f'"{name}"' for name in dict.fromkeys(scanner.names))
    detail = f"In `simulators`, you can name it as {names}."
    if not simulators:
        return detail
    if scanner.is_among(simulators):
        return f"{detail} It is a simulator."
    return f"{detail} It is not a simulator, so its CTs are not contoured."


def scanners_in_index(config: Config) -> list[Scanner]:
    """The index is neither created nor migrated. The archive's own check reports any fault."""
    folder, url = config.data_dir, config.database_url
    with suppress(InputError, OSError, DBAPIError):
        require_openable(folder, url)
        if url or (folder / INDEX).exists():
            engine = open_postgresql(url) if url else open_sqlite(folder / INDEX, durable=True)
            try:
                with Session(engine) as db:
                    if db.scalar(text("SELECT version_num FROM alembic_version")) == SCHEMA:
                        return scanners_seen(db)
            finally:
                engine.dispose()
    return []
