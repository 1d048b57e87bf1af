"""Back up a running node. A backup's index is SQLite, whatever the node's is."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select

from agent.archive import audit
from agent.archive.integrity import DamageError
from agent.archive.result_folder import RESULTS, ResultFolder
from agent.archive.startup_checks import INDEX
from agent.archive.store import Archive
from agent.archive.tables import AuditEntry, Instance
from agent.common.disk import PARTIAL, write_file
from agent.maintenance.backup_folder import (
    MARKER_FILE,
    SPARE,
    clear_scratch,
    contents_of,
    copy_if_sound,
    copy_rows,
    digests_in,
    opened,
    prune,
    seal,
    sound_index,
)
from agent.maintenance.inventory import (
    Fault,
    ListedFile,
    Track,
    faults_of_index,
    file_digest,
    files_under,
    inventory,
    models_under,
    state_of,
)
from agent.maintenance.retention import removal_lock
from agent.maintenance.verification import CheckResult
from pipelines.contract import InputError
from pipelines.models import WEIGHTS

COPY_BACK = "Copy it back from the backup. If the change was meant, delete it there instead."


def back_up(archive: Archive, target: Path, actor: str, track: Track) -> CheckResult:
    """An earlier backup in `target` is mended and brought up to date, and is whole until then."""
    if target.resolve().is_relative_to(archive.folder.resolve()):
        raise InputError("A backup cannot lie within the data folder.")
    contents = contents_of(target)
    if contents and MARKER_FILE not in contents:
        raise InputError(f"{target} holds other files. Give an empty folder, or an earlier backup.")
    with removal_lock(archive, -1):
        with archive.reading() as db:
            faults = faults_of_index(db)
        if contents & {INDEX, SPARE}:
            require_successor(archive, target, faults)
        write_file(
            target / MARKER_FILE, b"Restore this with `contourd restore`. Do not serve from it.\n"
        )
        audit.note(archive, audit.BACKED_UP, actor)
        with TemporaryDirectory(prefix=PARTIAL, dir=target) as scratch:
            with Archive(Path(scratch)) as snapshot:
                with archive.reading() as source, snapshot.writing() as db:
                    copy_rows(source, db)
                with snapshot.reading() as db:
                    files = with_hashes(inventory(db, archive.folder), archive.folder, target)
            for file in track(files):
                if fault := mirror(file, archive.folder, target):
                    faults.append(fault)
            digests = {f.path: f.digest for f in files if f.digest and f.kind != "image"}
            seal(target, Path(scratch, INDEX), digests)
        prune(target, ("images", RESULTS), {file.path for file in files})
        clear_scratch(target)
    return CheckResult(len(files), faults)


def require_successor(archive: Archive, target: Path, faults: list[Fault]) -> None:
    """Updating replaces the backup's index, and deletes what that lists and this one lacks."""
    try:
        with opened(target, within=target) as old, old.reading() as db:
            is_sound = not faults_of_index(db)
            if not (is_sound or sound_index(target)):
                raise DamageError
            last = db.scalars(select(AuditEntry).order_by(AuditEntry.number.desc())).first()
    except DamageError:
        is_sound, last = False, None
    if faults and is_sound:
        raise InputError(
            f"{faults[0].problem} The backup in {target} is undamaged, and was left as it is. "
            "Restore it, or give an empty folder."
        )
    with archive.reading() as db:
        if last:
            is_same_archive = (
                db.scalar(select(AuditEntry.hash).filter_by(number=last.number)) == last.hash
            )
        else:
            images = {*files_under(target, "images")}
            is_same_archive = not images or not images.isdisjoint(db.scalars(select(Instance.path)))
    if not is_same_archive:
        raise InputError(f"{target} is a backup of other data. Give an empty folder.")


def with_hashes(files: list[ListedFile], source: Path, target: Path) -> list[ListedFile]:
    """A result or model never changes, so the backup's hash counts where the index has none.

    That holds while the folder has the same report or weights: a number or name can be used again.
    """
    earlier = digests_in(target) | {f.path: f.digest for f in models_under(target) if f.digest}
    now = {file.path: file for file in files}
    known_to_backup = {}
    for path, digest in earlier.items():
        result = ResultFolder.containing(path)
        is_model = result is None
        anchor = str(result.report if result else Path(*Path(path).parts[:2], WEIGHTS))
        owner = now.get(anchor, ListedFile(anchor, None, "model"))
        is_same = (owner.digest == earlier.get(anchor)) if owner.digest else is_model
        is_hashed = path in now and now[path].digest
        if is_same and not is_hashed and (target / path).exists():
            known_to_backup[path] = replace(owner, path=path, digest=digest)
    return [
        replace(file, digest=file_digest(source / file.path)) if file.digest is None else file
        for file in (now | known_to_backup).values()
    ]


def mirror(file: ListedFile, source: Path, target: Path) -> Fault | None:
    """Copy one file into the backup, unless a sound copy is there already."""
    original = source / file.path
    copy = target / file.path
    if file.digest and file_digest(copy) == file.digest:
        if file_digest(original) == file.digest:
            return None
        return file.fault(
            f"It is {state_of(original)}. The backup keeps an undamaged copy.", COPY_BACK
        )
    if copy_if_sound(original, copy, file.digest):
        return None
    return file.fault(
        f"It is {state_of(original)}, and the backup has no copy known to be undamaged."
    )
