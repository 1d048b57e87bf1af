"""Back up a running node, and restore it. A backup's index is SQLite, whatever the node's is."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import func, select, text, update
from sqlalchemy.orm import Session

from agent import audit
from agent.archive.disk import PARTIAL, sync_folder, write_file
from agent.archive.models import DEMO_MARK
from agent.archive.retention import removal_lock
from agent.archive.store import INDEX, Archive
from agent.archive.tables import (
    UNFINISHED,
    AuditEntry,
    Base,
    Delivery,
    DeliveryState,
    Instance,
    Job,
    Pause,
    Series,
)
from agent.config import Config
from pipelines.contract import InputError
from pipelines.models import checksum

MARK = "contourd-backup"
FOLDERS = ("images", "results", "models")
Track = Callable[[Sequence[Path]], Iterable[Path]]


def back_up(archive: Archive, target: Path, actor: str, track: Track) -> int:
    """An earlier backup in `target` is brought up to date, and stays whole until then."""
    if target.resolve().is_relative_to(archive.folder.resolve()):
        raise InputError("A backup cannot lie within the data folder.")
    if target.exists() and any(target.iterdir()) and not (target / MARK).exists():
        raise InputError(f"{target} holds other files. Give an empty folder, or an earlier backup.")
    refuse_another_nodes(archive, target)
    write_file(target / MARK, b"Restore this with `contourd restore`. Do not serve from it.\n")
    audit.note(archive, audit.BACKED_UP, actor)
    with removal_lock(archive, -1), TemporaryDirectory(prefix=PARTIAL, dir=target) as scratch:
        with Archive(Path(scratch)) as snapshot:
            with archive.reading() as source, snapshot.writing() as db:
                copy_rows(source, db)
            with snapshot.reading() as db:
                wanted = files_in(db, archive.folder)
        for path in track(wanted):
            # Images and results never change under their names. The choice of models does.
            if path.suffix == ".active" or not (target / path).exists():
                write_file(target / path, (archive.folder / path).read_bytes())
        Path(scratch, INDEX).replace(target / INDEX)
        sync_folder(target)
    for path in set(files_under(target, *FOLDERS)) - set(wanted):
        (target / path).unlink()
    return len(wanted)


def refuse_another_nodes(archive: Archive, target: Path) -> None:
    """Updating would delete what that backup holds and this archive lacks."""
    if not (target / INDEX).exists():
        return
    with TemporaryDirectory(prefix=PARTIAL, dir=target) as scratch, opened(target, scratch) as old:
        with old.reading() as db:
            last = db.scalars(select(AuditEntry).order_by(AuditEntry.number.desc())).first()
        with archive.reading() as db:
            if (
                last
                and db.scalar(select(AuditEntry.hash).filter_by(number=last.number)) != last.hash
            ):
                raise InputError(f"{target} is a backup of other data. Give an empty folder.")


def opened(backup: Path, scratch: str) -> Archive:
    """A copy of its index, which may need migrating; the backup itself stays as it is."""
    shutil.copyfile(backup / INDEX, Path(scratch, INDEX))
    for name in FOLDERS:
        Path(scratch, name).symlink_to(backup.absolute() / name)
    return Archive(Path(scratch), scratch=True)


def copy_rows(source: Session, target: Session) -> None:
    for table in Base.metadata.sorted_tables:
        rows = source.execute(select(table).execution_options(yield_per=2000))
        for batch in rows.mappings().partitions():
            target.execute(table.insert(), [dict(row) for row in batch])
        if target.get_bind().dialect.name == "postgresql" and "id" in table.c:
            sequence = func.pg_get_serial_sequence(text(f"'{table.name}'"), text("'id'"))
            target.execute(select(func.setval(sequence, func.max(table.c.id))))


def files_under(root: Path, *folders: str) -> list[Path]:
    found = (path.relative_to(root) for name in folders for path in (root / name).rglob("*"))
    return [path for path in found if (root / path).is_file() and PARTIAL not in str(path)]


def files_in(db: Session, root: Path) -> list[Path]:
    """What the index in `db` stands on."""
    ended = db.scalars(select(Job.id).where(Job.state.not_in(UNFINISHED), ~Job.removed))
    others = files_under(root, "models", *(f"results/{job}" for job in ended))
    marks = [Path(DEMO_MARK)] if (root / DEMO_MARK).exists() else []
    return [*map(Path, db.scalars(select(Instance.path))), *others, *marks]


def restore(config: Config, backup: Path, actor: str, track: Track) -> bool:
    """Returns whether destinations were paused, since some work may have gone out already."""
    if not (backup / MARK).exists() or not (backup / INDEX).exists():
        raise InputError(f"{backup} is no finished backup.")
    if config.data_dir.exists() and any(config.data_dir.iterdir()):
        raise InputError(f"{config.data_dir} is not empty. Move it aside, or change data_dir.")
    with TemporaryDirectory() as scratch, opened(backup, scratch) as old, old.reading() as source:
        audit.verify(source)
        digests = {Path(each.path): each.digest for each in source.scalars(select(Instance))}
        sent = map(Path, source.scalars(select(Delivery.path).join(Job).where(~Job.removed)))
        for path in track([*digests, *(path for path in sent if path.name)]):
            if not (backup / path).is_file() or (
                path in digests and checksum(backup / path) != digests[path]
            ):
                raise InputError(
                    f"The backup's {path} is missing or damaged. Nothing was restored."
                )
        with Archive.of(config) as archive:
            with archive.reading() as db:
                if db.scalar(select(func.count()).select_from(AuditEntry)):
                    raise InputError("The database holds another node's index. Give an empty one.")
            for path in track(files_in(source, backup)):
                write_file(archive.folder / path, (backup / path).read_bytes())
            with archive.writing() as db:
                copy_rows(source, db)
                audit.record(db, audit.RESTORED, actor)
                return hold_back(db, config)


def hold_back(db: Session, config: Config) -> bool:
    db.execute(update(Job).where(Job.state.in_(UNFINISHED)).values(dispatched=False))
    outstanding = (
        select(Job.id).where(Job.state.in_(UNFINISHED)),
        select(Delivery.id).filter_by(state=DeliveryState.PENDING),
        select(Series.uid).filter_by(unrouted=True),
    )
    if not any(db.scalars(query.limit(1)).first() for query in outstanding):
        return False
    for name in config.destinations:
        db.merge(Pause(destination=name))
    return True
