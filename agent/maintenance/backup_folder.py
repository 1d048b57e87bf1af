"""A backup's folder: its files, two copies of its index, and the hashes that the index lacks.

What lies in `spare/` is named by its own hash, so damage to it shows.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import Connection, func, inspect, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from agent.archive.integrity import DamageError
from agent.archive.startup_checks import FOLDERS, INDEX
from agent.archive.store import Archive
from agent.archive.tables import Base
from agent.common.disk import PARTIAL, chunks_of, is_disk_full, place, staged, write_file
from agent.maintenance.inventory import LOST_AND_FOUND, file_digest, files_under
from agent.maintenance.retention import remove
from pipelines.models import checksum

MARKER_FILE = "contourd-backup"
SPARE = "spare"


def contents_of(folder: Path) -> set[str]:
    """The names in a folder, but for `lost+found` and what an interrupted write has left."""
    names = [path.name for path in folder.iterdir()] if folder.exists() else []
    return {name for name in names if name != LOST_AND_FOUND and not name.startswith(PARTIAL)}


def clear_scratch(folder: Path) -> None:
    """A run that was killed leaves a copy of the index, which names patients."""
    for leftover in folder.glob(f"{PARTIAL}*"):
        remove(leftover)


def copy_if_sound(source: Path, target: Path, digest: str | None) -> bool:
    """The target is left alone unless what was read has that hash."""
    seen = hashlib.sha256()

    def as_much_as_can_be_read() -> Iterator[bytes]:
        with suppress(OSError), source.open("rb") as file:
            for chunk in chunks_of(file):
                seen.update(chunk)
                yield chunk

    with staged(target.parent, as_much_as_can_be_read()) as copy:
        is_sound = seen.hexdigest() == digest
        if is_sound:
            place(copy, target)
    return is_sound


def prune(root: Path, folders: Collection[str], wanted: Collection[str]) -> None:
    for path in [path for path in files_under(root, *folders) if path not in wanted]:
        (root / path).unlink()
        with suppress(OSError):  # it holds other files
            for parent in Path(path).parents[:-2]:
                (root / parent).rmdir()


def copy_rows(source: Session, target: Session) -> None:
    for table in Base.metadata.sorted_tables:
        rows = source.execute(select(table).execution_options(yield_per=2000))
        for batch in rows.mappings().partitions():
            target.execute(table.insert(), [dict(row) for row in batch])
        if target.get_bind().dialect.name == "postgresql" and "id" in table.c:
            sequence = func.pg_get_serial_sequence(text(f"'{table.name}'"), text("'id'"))
            target.execute(select(func.setval(sequence, func.max(table.c.id))))


def seal(backup: Path, index: Path, digests: Mapping[str, str]) -> None:
    """Make `index` the backup's. The earlier one counts until the last moment."""
    listing = json.dumps(digests).encode()
    digest = checksum(index)
    spare_index = f"{SPARE}/{digest}.sqlite"
    spare_listing = f"{SPARE}/{hashlib.sha256(listing).hexdigest()}.json"
    if not copy_if_sound(index, backup / spare_index, digest):
        raise DamageError(f"{backup} does not keep what is written to it. Use another disk.")
    write_file(backup / spare_listing, listing)
    with index.open("rb") as file:
        os.fsync(file.fileno())
    place(index, backup / INDEX)
    prune(backup, [SPARE], [spare_index, spare_listing])


def sound_spare(backup: Path, suffix: str) -> Path | None:
    spares = sorted((backup / SPARE).glob(f"*{suffix}"), key=lambda path: -path.stat().st_mtime)
    return next((path for path in spares if file_digest(path) == path.stem), None)


def digests_in(backup: Path) -> dict[str, str]:
    """The hashes of its results and models. A backup of an earlier release has none."""
    listing = sound_spare(backup, ".json")
    return dict(json.loads(listing.read_bytes())) if listing else {}


def sound_index(backup: Path) -> Path | None:
    """None if neither copy has its hash, or if an earlier release wrote the backup."""
    if (backup / SPARE / f"{file_digest(backup / INDEX)}.sqlite").exists():
        return backup / INDEX
    return sound_spare(backup, ".sqlite")


@contextmanager
def opened(backup: Path, within: Path | None = None) -> Iterator[Archive]:
    """A copy of its index, which may need migrating; the backup itself stays as it is."""
    with TemporaryDirectory(prefix=PARTIAL, dir=within) as scratch:
        for name in FOLDERS:
            Path(scratch, name).symlink_to(backup.absolute() / name)
        try:
            shutil.copyfile(sound_index(backup) or backup / INDEX, Path(scratch, INDEX))
            archive = Archive(Path(scratch), scratch=True, vet=require_tables)
        except (DBAPIError, DamageError, ValueError, FileNotFoundError) as error:
            if is_disk_full(error):
                raise
            raise beyond_repair(backup) from None
        with archive:
            yield archive


def require_tables(db: Connection, _: Path) -> None:
    if not inspect(db).has_table("alembic_version"):
        raise DamageError


def beyond_repair(backup: Path) -> DamageError:
    return DamageError(
        f"No undamaged index is left in {backup}. Use another backup, or give a new node a copy of "
        f"{backup / 'images'} as a watched folder."
    )
