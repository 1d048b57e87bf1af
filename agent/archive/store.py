"""The data folder and its index, opened at the current schema."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from sqlalchemy import ColumnElement, Connection, inspect, select, text
from sqlalchemy.orm import Session

from agent.archive.database import open_postgresql, open_sqlite
from agent.archive.integrity import DamageError, Stored
from agent.archive.result_folder import ResultFolder
from agent.archive.startup_checks import INDEX, require_openable, require_pair
from agent.archive.tables import Instance, Job, Patient
from pipelines.contract import InputError

if TYPE_CHECKING:
    from agent.config.schema import Config

SCHEMA = "0020"
MIGRATIONS = Path(__file__).parent / "migrations"


class Archive:
    """A `scratch` archive serves one command. It waits neither for the disk nor for more images."""

    def __init__(
        self,
        folder: Path,
        url: str | None = None,
        scratch: bool = False,
        vet: Callable[[Connection, Path], None] | None = None,
    ) -> None:
        """`vet` may refuse an index that is about to be created or migrated."""
        self.folder, self.scratch = folder, scratch
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.engine = open_postgresql(url) if url else open_sqlite(folder / INDEX, not scratch)
        self.writer = self.engine.execution_options(writes=True)
        # SQLite makes a writer that finds the file busy sleep, so our threads queue here instead.
        self.turn = threading.Lock()
        self.alarms: list[threading.Event] = []
        try:
            self.migrate(vet)
        except BaseException as error:
            self.close()
            if isinstance(error, UnicodeDecodeError):  # SQLite's complaint quotes the bad bytes
                raise DamageError("The index is damaged. Restore a backup.") from None
            raise

    @classmethod
    def of(cls, config: Config, must_exist: bool = False) -> Archive:
        folder, url = config.data_dir, config.database_url
        require_openable(folder, url)
        if must_exist and not (folder if url else folder / INDEX).exists():
            raise InputError(f"{folder} holds no data yet. `contourd serve` creates it.")
        return cls(folder, url, vet=require_pair)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with Session(self.engine, expire_on_commit=False) as db:
            yield db

    @contextmanager
    def writing(self, wait_seconds: float | None = None) -> Iterator[Session]:
        """One transaction. It holds the database's write lock from its start to its commit.

        `wait_seconds` limits the wait for another process.
        """
        writer = self.writer
        if wait_seconds:
            writer = writer.execution_options(wait_seconds=wait_seconds)
        with self.turn, Session(writer, expire_on_commit=False) as db, db.begin():
            yield db
        for alarm in self.alarms:
            alarm.set()

    def alarm(self) -> threading.Event:
        """An event that is set whenever this process has changed the index."""
        self.alarms.append(threading.Event())
        return self.alarms[-1]

    def path_of(self, instance: Instance) -> Path:
        return self.folder / instance.path

    def file_of(self, instance: Instance) -> Stored:
        complaint = (
            f"The stored copy of {instance.sop_uid} is missing or has changed on disk. "
            "Send its series again, or restore it."
        )
        return Stored(self.path_of(instance), instance.digest, complaint)

    def sound_path_of(self, instance: Instance) -> Path:
        """For whoever is about to use the file's content."""
        return self.file_of(instance).sound_path()

    def result_of(self, job: Job, name: str) -> Stored:
        """`name` is a path within the job's folder."""
        complaint = f"The result of job {job.id} is missing or has changed on disk. Retry the job."
        return Stored(self.result_folder(job.id).file(name), job.digests.get(name), complaint)

    def files_of(self, ids: list[int]) -> list[Stored]:
        with self.reading() as db:
            rows = {row.id: row for row in db.scalars(select(Instance).where(Instance.id.in_(ids)))}
        return [self.file_of(rows[each]) for each in ids]

    def paths_of(self, ids: list[int]) -> list[Path]:
        """Each is checked against its hash."""
        return [each.sound_path() for each in self.files_of(ids)]

    def result_folder(self, job_id: int) -> ResultFolder:
        return ResultFolder.of(self.folder, job_id)

    def free_gb(self) -> float:
        return shutil.disk_usage(self.folder).free / 1e9

    def close(self) -> None:
        self.engine.dispose()

    def migrate(self, vet: Callable[[Connection, Path], None] | None) -> None:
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
            if vet:
                vet(connection, self.folder)
            config = Config(attributes={"connection": connection, "folder": self.folder})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")


def of_patient(patient_id: str | None) -> list[ColumnElement[bool]]:
    return [Patient.patient_id == patient_id] if patient_id else []
