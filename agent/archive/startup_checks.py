"""Whether an index and a data folder belong together. A node on the wrong pair would start anew.

The queries fit every schema, since they are also asked before a migration.
"""

from __future__ import annotations

import os
import pwd
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from agent.archive.database import last_job_number
from agent.archive.result_folder import RESULTS, ResultFolder
from agent.common.disk import write_file
from pipelines.contract import InputError

INDEX, QUEUE_FILE = "index.sqlite", "queue.sqlite"
FOLDERS = ("images", RESULTS, "models")
HEAD = "trail-head"  # the latest audit entry that the node saw beside these files
RESTORING = "restore-unfinished"
FILES_LOST = "files-lost"  # the index may name images of which none is left
RESTORE = (
    "Move the folder aside and `contourd restore` a backup, or start again with an empty folder."
)


def require_owner(folder: Path) -> None:
    """What another user, such as root, wrote here would shut the node's own user out."""
    if not folder.is_dir():
        return
    existing = []
    with suppress(PermissionError):
        existing = [
            folder / name for name in (INDEX, *FOLDERS, QUEUE_FILE) if (folder / name).exists()
        ]
    owner = (existing[0] if existing else folder).stat().st_uid
    if os.geteuid() == 0 and owner not in (0, owner_of_new_files(folder)):
        name = str(owner)
        with suppress(KeyError):
            name = pwd.getpwuid(owner).pw_name
        raise InputError(
            f"{folder} belongs to the user {name}, who could not read what root writes there. "
            f"Run this as that user: sudo -u {name} contourd ..."
        )
    for path in (folder, *existing, *folder.glob("*.lock"), *folder.glob("*.sqlite-*")):
        if not os.access(path, os.R_OK | os.W_OK, effective_ids=True) and path.exists():
            raise InputError(
                f"This user cannot write to {path}. Run this as the node's user. If this is the "
                f"node's user, make it the folder's owner: chown -R USER {folder}"
            )


def owner_of_new_files(folder: Path) -> int:
    """A share may give root's files to someone else."""
    with suppress(OSError), tempfile.TemporaryFile(dir=folder) as probe:
        return os.fstat(probe.fileno()).st_uid
    return os.geteuid()


def require_openable(folder: Path, url: str | None) -> None:
    """The checks that can be made before the index is opened."""
    require_owner(folder)
    if (folder / RESTORING).exists():
        raise InputError(f"A restore into {folder} has not finished. Run `contourd restore` again.")
    index = folder / INDEX
    if url and index.exists():
        raise InputError(
            f"{folder} has an index of its own, which database_url would hide. Move the data "
            "with `contourd backup` and `contourd restore`."
        )
    if not url and is_used(folder):
        if not index.exists():
            raise InputError(f"{folder} has data but no index. Set database_url, or restore it.")
        if not index.stat().st_size:  # opening it would delete its log
            raise InputError(empty_index_message(folder))


def is_used(folder: Path) -> bool:
    return any(
        next(folder.glob(each), None)
        for each in (HEAD, QUEUE_FILE, "images/??", f"{RESULTS}/[0-9]*")
    )


def empty_index_message(folder: Path) -> str:
    return (
        f"The index is empty, but {folder} has been in use. Check data_dir and database_url. If "
        f"they are right, the index is lost. {RESTORE}"
    )


def require_pair(db: Connection, folder: Path) -> None:
    if problem := mismatch(db, folder):
        raise InputError(problem)


def mismatch(db: Connection, folder: Path) -> str | None:
    if not inspect(db).has_table("audit"):
        return empty_index_message(folder) if is_used(folder) else None
    is_blank = not any(
        db.scalar(text(f"SELECT 1 FROM {table} LIMIT 1")) for table in ("audit", "series")
    )
    # A crash may leave the very first image without an entry.
    if is_blank and len(list(islice(folder.glob("images/??/*/*.dcm"), 2))) == 2:
        return empty_index_message(folder)
    return older_than_files(db, folder) or without_images(db, folder)


def older_than_files(db: Connection, folder: Path) -> str | None:
    last = last_job_number(db)
    numbers = (each.job_id or 0 for each in ResultFolder.all_in(folder))
    signs = []
    highest = max(numbers, default=0)
    if highest > last:
        signs.append(f"it ends at job {last}, and results/ at job {highest}")
    with suppress(FileNotFoundError, ValueError):
        number, digest = (folder / HEAD).read_text("ascii").split()
        entry = text("SELECT hash FROM audit WHERE number = :number")
        if db.scalar(entry, {"number": int(number)}) != digest:
            signs.append(f"it lacks audit entry {number}")
    if not signs:
        return None
    return (
        f"The index is older than the files in {folder}, or is another node's: "
        f"{'; '.join(signs)}. Put the right index back, or `contourd restore` a backup into an "
        f"empty folder. To carry on with this index, delete {HEAD} and move the results after "
        f"job {last} out of the folder."
    )


def without_images(db: Connection, folder: Path) -> str | None:
    if (folder / FILES_LOST).exists() or has_images(db, folder) is not False:
        return None
    return (
        f"{folder} holds none of the images that the index lists. Mount them there, or "
        f"`contourd restore` a backup into an empty folder. If they are lost for good, create "
        f"the file {folder / FILES_LOST} to carry on."
    )


def has_images(db: Connection, folder: Path) -> bool | None:
    """Whether any of the index's latest or earliest images is there. None if it lists none."""
    query = "SELECT path FROM instances ORDER BY id {} LIMIT 5000"
    for order in ("DESC", "ASC"):
        if not (paths := db.scalars(text(query.format(order))).all()):
            return None
        if any((folder / path).exists() for path in paths):
            return True
    return False


def forget_loss(db: Connection, folder: Path) -> None:
    if (folder / FILES_LOST).exists() and has_images(db, folder) is not False:
        (folder / FILES_LOST).unlink(missing_ok=True)


def note_head(db: Connection, folder: Path) -> None:
    last = db.execute(text("SELECT number, hash FROM audit ORDER BY number DESC LIMIT 1")).first()
    head = f"{last.number} {last.hash}\n".encode() if last else b""
    path = folder / HEAD
    with suppress(OSError):  # on a full disk the earlier one still holds
        if not path.exists() or path.read_bytes() != head:
            write_file(path, head)
