"""Tell a damaged `queue.sqlite` from one that is merely busy or on a full disk."""

from __future__ import annotations

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

# A file that was emptied lacks its tables, and one that was deleted cannot be written.
DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_READONLY_DBMOVED")


def require_sound(file: Path, must_exist: bool) -> None:
    if must_exist and not file.exists():
        raise sqlite3.DatabaseError("It is gone.")
    if file.exists():
        with closing(sqlite3.connect(file, timeout=30)) as db:
            (answer,) = db.execute("PRAGMA integrity_check(1)").fetchone()
        if answer != "ok":
            raise sqlite3.DatabaseError(answer)


def is_damage(error: BaseException | None) -> bool:
    """Also if another library has wrapped the error."""
    while error and not isinstance(error, sqlite3.DatabaseError | UnicodeDecodeError):
        error = error.__cause__ or error.__context__
    # An error without a name comes from a value that cannot be decoded, or from the check.
    return bool(error) and getattr(error, "sqlite_errorname", DAMAGE[0]).startswith(DAMAGE)


def set_aside(file: Path) -> Path:
    aside = file.with_name(f"{file.name}.damaged")
    for suffix in ("-journal", "-wal", "-shm"):
        file.with_name(file.name + suffix).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        file.replace(aside)
    return aside
