"""The data folder and its index, opened at the current schema."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    create_engine,
    event,
    inspect,
    select,
    text,
    update,
)
from sqlalchemy.orm import Session

from agent.archive.tables import Instance, Series
from pipelines.contract import InputError

INDEX = "index.sqlite"
PREVIEW = "preview.png"
SCHEMA = "0001"
MIGRATIONS = Path(__file__).parent / "migrations"


class Archive:
    """A `scratch` archive serves one command. It waits neither for the disk nor for more images."""

    def __init__(self, folder: Path, scratch: bool = False) -> None:
        self.folder, self.scratch = folder, scratch
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.engine = create_engine(
            URL.create("sqlite", database=str(folder / INDEX)),
            connect_args={"timeout": 60},
            hide_parameters=True,  # they would put patients' IDs into error messages
            max_overflow=-1,
        )
        # SQLite makes a writer that finds the file busy sleep, so our threads queue here instead.
        self.turn = Lock()

        @event.listens_for(self.engine, "connect")
        def configure(connection: sqlite3.Connection, _: Any) -> None:
            connection.isolation_level = None
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA synchronous = {'OFF' if scratch else 'FULL'}")
            connection.execute("PRAGMA foreign_keys = ON")

        @event.listens_for(self.engine, "begin")
        def begin(connection: Connection) -> None:
            writes = connection.get_execution_options().get("writes")
            connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

        self.writer = self.engine.execution_options(writes=True)
        self.migrate()

    @classmethod
    def existing(cls, folder: Path) -> Archive:
        if not (folder / INDEX).exists():
            raise InputError(f"{folder} holds no data yet. `contourd serve` creates it.")
        return cls(folder)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with Session(self.engine, expire_on_commit=False) as db:
            yield db

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """One transaction. It holds the database's write lock from its start to its commit."""
        with self.turn, Session(self.writer, expire_on_commit=False) as db, db.begin():
            yield db

    def path_of(self, instance: Instance) -> Path:
        return self.folder / instance.path

    def paths_of(self, ids: list[int]) -> list[Path]:
        with self.reading() as db:
            rows = {row.id: row for row in db.scalars(select(Instance).where(Instance.id.in_(ids)))}
        return [self.path_of(rows[each]) for each in ids]

    def job_folder(self, job_id: int) -> Path:
        return self.folder / "results" / str(job_id)

    def close(self) -> None:
        self.engine.dispose()

    def migrate(self) -> None:
        with self.engine.connect() as connection:
            found = None
            if inspect(connection).has_table("alembic_version"):
                found = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if found == SCHEMA:
            return
        if found and found > SCHEMA:
            raise InputError(f"A newer contourd wrote {self.folder}. Upgrade this one to open it.")
        from alembic import command
        from alembic.config import Config

        with self.writer.begin() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")


def route_again(db: Session, *conditions: ColumnElement[bool]) -> None:
    """Have some series taken up anew."""
    db.execute(update(Series).where(*conditions).values(unrouted=True, changes=Series.changes + 1))
