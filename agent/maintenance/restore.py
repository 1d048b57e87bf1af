"""Put all that is sound in a backup into an empty data folder. It can be killed and run again."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import Connection, inspect, select, text, update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.database import skip_job_numbers
from agent.archive.jobs.storage_commitment import AWAITING
from agent.archive.startup_checks import (
    FILES_LOST,
    FOLDERS,
    INDEX,
    RESTORING,
    forget_loss,
    require_owner,
)
from agent.archive.states import UNFINISHED, DeliveryState, PullState
from agent.archive.store import Archive
from agent.archive.tables import AuditEntry, Delivery, Job, Pause, PullEntry, Series
from agent.common.disk import make_folder, sync_folder
from agent.config.schema import Config
from agent.maintenance.backup_folder import (
    MARKER_FILE,
    beyond_repair,
    clear_scratch,
    contents_of,
    copy_if_sound,
    copy_rows,
    digests_in,
    opened,
    prune,
    sound_index,
)
from agent.maintenance.inventory import (
    Fault,
    ListedFile,
    Track,
    faults_of_index,
    file_digest,
    inventory,
    state_of,
)
from pipelines.contract import InputError

LOCK = "serve.lock"
JOB_NUMBER = re.compile(r'"job": (\d+)')  # no parser, since an entry may be damaged
TAKEN = "The database holds another node's index. Give an empty one."


def restore(config: Config, backup: Path, actor: str, track: Track) -> tuple[list[Fault], bool]:
    """Returns the faults, and whether it paused the destinations.

    It does so if work was outstanding, since some of that may have gone out already.
    """
    folder = config.data_dir
    if not (sound_index(backup) or contents_of(backup) >= {MARKER_FILE, INDEX}):
        raise InputError(f"{backup} is not a finished backup.")
    require_owner(folder)
    contents = contents_of(folder) - {LOCK}
    if contents and RESTORING not in contents:
        raise InputError(f"{folder} is not empty. Move it aside, or change data_dir.")
    make_folder(folder)
    try:
        with FileLock(folder / LOCK, timeout=0):
            clear_scratch(folder)
            with opened(backup, within=folder) as old:
                return put_back(config, old, backup, actor, track)
    except Timeout:
        raise InputError(f"Another contourd is using {folder}.") from None


def put_back(
    config: Config, old: Archive, backup: Path, actor: str, track: Track
) -> tuple[list[Fault], bool]:
    folder = config.data_dir
    marker_file = folder / RESTORING
    with old.reading() as source:
        faults = [
            replace(each, remedy="Use another backup if you have one.")
            for each in faults_of_index(source)
        ]
    with old.reading() as source:
        try:
            files = with_hashes(inventory(source, backup), backup)
        except (DBAPIError, ValueError):
            raise beyond_repair(backup) from None
        is_rerun = marker_file.exists()
        marker_file.touch()
        sync_folder(folder)
        try:
            archive, has_rows = open_target(config, source, is_rerun)
        except (InputError, DBAPIError):
            if config.database_url and not is_rerun:
                finish(folder)
            raise
        with archive:
            restored = set()
            for file in track(files):
                target = folder / file.path
                copy = backup / file.path
                is_there = is_rerun and file.digest and file_digest(target) == file.digest
                if is_there or copy_if_sound(copy, target, file.digest):
                    restored.add(file.path)
                else:
                    faults.append(file.fault(f"It is {state_of(copy)} in the backup."))
            prune(folder, FOLDERS, restored)
            (folder / FILES_LOST).touch()
            with archive.writing() as db:
                if not has_rows:
                    restore_rows(source, db, backup)
                    audit.record(db, audit.RESTORED, actor, faults=len(faults))
                is_paused = pause_if_work_is_outstanding(db, config)
                forget_loss(db.connection(), folder)
    finish(folder)
    return faults, is_paused


def finish(folder: Path) -> None:
    (folder / RESTORING).unlink()
    sync_folder(folder)


def with_hashes(files: list[ListedFile], backup: Path) -> list[ListedFile]:
    listed = digests_in(backup)
    known = {path: ListedFile(path, None, "model") for path in listed if path.startswith("models/")}
    hashed = []
    for file in (known | {file.path: file for file in files}).values():
        digest = file.digest or listed.get(file.path, file.digest)
        if digest is None:  # nothing says what it must hold, so it is taken as it is
            digest = file_digest(backup / file.path)
        hashed.append(replace(file, digest=digest))
    return hashed


def open_target(config: Config, source: Session, is_rerun: bool) -> tuple[Archive, bool]:
    """The new archive, and whether a run that was killed at its very end has filled it."""
    archive = Archive(config.data_dir, config.database_url, vet=require_blank)
    hashes = select(AuditEntry.hash).order_by(AuditEntry.number.desc()).limit(2)
    with archive.reading() as db:
        latest = db.scalars(hashes).all()
    if latest and not (is_rerun and latest[-1] == source.scalars(hashes).first()):
        archive.close()
        raise InputError(TAKEN)
    return archive, bool(latest)


def require_blank(db: Connection, _: Path) -> None:
    if inspect(db).has_table("audit") and db.scalar(text("SELECT 1 FROM audit LIMIT 1")):
        raise InputError(TAKEN)


def restore_rows(source: Session, db: Session, backup: Path) -> None:
    try:
        copy_rows(source, db)
    except (DBAPIError, ValueError):
        if not sound_index(backup) and any(f.kind == "index" for f in faults_of_index(source)):
            raise beyond_repair(backup) from None
        raise
    # The trail speaks of erased jobs too, so their numbers are not given again.
    bodies = source.scalars(select(AuditEntry.body).execution_options(yield_per=2000))
    numbers = (int(match[1]) for match in map(JOB_NUMBER.search, bodies) if match)
    skip_job_numbers(db.connection(), max(numbers, default=0))


def pause_if_work_is_outstanding(db: Session, config: Config) -> bool:
    db.execute(update(Job).where(Job.state.in_(UNFINISHED)).values(dispatched=False))
    outstanding = (
        select(Job.id).where(Job.state.in_(UNFINISHED)),
        select(Delivery.id).filter_by(state=DeliveryState.PENDING),
        select(Delivery.id).where(*AWAITING),  # a failure would send it again
        select(PullEntry.id).filter_by(state=PullState.WAITING, send=True),
        select(Series.uid).filter_by(unrouted=True),
    )
    if not any(db.scalars(query.limit(1)).first() for query in outstanding):
        return False
    for name in config.destinations:
        db.merge(Pause(destination=name))
    return True
