"""Check the whole archive, while the node may be changing it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.instances.filing import INCOMING, folder_of
from agent.archive.result_folder import ResultFolder
from agent.archive.startup_checks import FOLDERS, mismatch
from agent.archive.states import UNFINISHED
from agent.archive.store import Archive
from agent.archive.tables import Job, Receipt, Series
from agent.common.disk import PARTIAL
from agent.config.schema import Config
from agent.maintenance.inventory import (
    REMEDIES,
    Fault,
    ListedFile,
    Track,
    faults_of_index,
    file_digest,
    files_under,
    inventory,
    state_of,
    unreadable_index,
)
from agent.maintenance.retention import removal_lock
from pipelines.contract import InputError

WRITE_SECONDS = 2  # from a file's appearing to its entry in the index
ARRIVAL_SECONDS = 3600


@dataclass(frozen=True)
class CheckResult:
    files: int
    faults: list[Fault]


def verify(config: Config, actor: str, track: Track) -> CheckResult:
    try:
        with Archive.of(config, must_exist=True) as archive:
            result = examine(archive, track)
            if not any(fault.kind == "index" for fault in result.faults):
                with suppress(DBAPIError):  # a full disk must not hide the result
                    counts = {"files": result.files, "faults": len(result.faults)}
                    audit.note(archive, audit.VERIFIED, actor, **counts)
            return result
    except InputError as error:
        return CheckResult(0, [Fault("index", "The archive cannot be opened.", str(error))])
    except DBAPIError as error:
        problem = f"The index cannot be used: {str(error.orig).splitlines()[0]}"
        return CheckResult(0, [Fault("index", problem, f"If it is damaged: {REMEDIES['index']}")])


def examine(archive: Archive, track: Track) -> CheckResult:
    root = archive.folder
    with archive.reading() as db:
        faults = faults_of_index(db)
    try:
        with archive.reading() as db:
            files = inventory(db, root)
            strays = {fault.path for fault in unknown_files(db, root, files)}
    except (DBAPIError, ValueError) as error:
        return CheckResult(0, faults or [unreadable_index(error)])
    suspects = {file.path for file in track(files) if not is_whole(root, file)}
    if strays:
        time.sleep(WRITE_SECONDS)
    # Look again, since the node may have filed or removed them meanwhile.
    with removal_lock(archive, -1), archive.reading() as db:
        if problem := mismatch(db.connection(), root):
            faults.append(Fault("index", "The index does not fit the data folder.", problem))
        if suspects or strays:
            now = inventory(db, root)
            faults += [
                file.fault(f"It is {state_of(root / file.path)}.")
                for file in now
                if file.path in suspects and not is_whole(root, file)
            ]
            faults += [fault for fault in unknown_files(db, root, now) if fault.path in strays]
    return CheckResult(len(files), faults)


def is_whole(root: Path, file: ListedFile) -> bool:
    found = file_digest(root / file.path)
    return found is not None and file.digest in (None, found)


def unknown_files(db: Session, root: Path, files: list[ListedFile]) -> Iterator[Fault]:
    known = {file.path for file in files}
    series = {folder_of(uid): uid for uid in db.scalars(select(Series.uid))}
    jobs = set(db.scalars(select(Job.id)))
    unfinished = db.scalars(select(Job.id).where(Job.state.in_(UNFINISHED))).all()
    busy = (
        *(f"{folder_of(uid)}/" for uid in db.scalars(select(Receipt.series_uid))),
        *(f"{ResultFolder.relative(job).path}/" for job in unfinished),
    )
    for path in files_under(root, *FOLDERS):
        if path in known or path.startswith(busy) or is_arriving(root, path):
            continue
        problem, remedy = "The index does not list it.", "Move it out of the data folder."
        if PARTIAL in path:
            problem, remedy = "A write was cut short.", "Delete it."
        elif path.startswith("images/"):
            remedy += " If it is wanted, send it again."
        uid = series.get(str(Path(path).parent))
        result = ResultFolder.containing(path)
        job = result.job_id if result and result.job_id in jobs else None
        yield Fault("unknown file", problem, remedy, path=path, series=uid, job=job)


def is_arriving(root: Path, path: str) -> bool:
    try:
        age = time.time() - (root / path).stat().st_mtime
    except FileNotFoundError:
        return True
    return path.startswith(INCOMING) and age < ARRIVAL_SECONDS
