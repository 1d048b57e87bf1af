"""List the files that an index refers to, with their hashes, and check the index itself."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.instances.filing import folder_of
from agent.archive.models.store import DEMO_MARKER_FILE
from agent.archive.result_folder import REPORT, ResultFolder
from agent.archive.states import UNFINISHED
from agent.archive.tables import Base, Delivery, Instance, Job
from agent.common.disk import PARTIAL
from pipelines.contract import InputError
from pipelines.models import BUNDLED, CARD, WEIGHTS, Model, checksum, models_in

LOST_AND_FOUND = "lost+found"
UNSOUND = ""  # a digest that no content has
REMEDIES = {
    "image": "Copy it from a backup, or send its series again.",
    "result": "Copy it from a backup, or `contourd jobs retry` the job.",
    "model": "Copy it from a backup, or import and activate the model again.",
    "index": "Restore a backup.",
    "audit": "Find out who changed it. A backup has the trail as it was.",
}


@dataclass(frozen=True)
class Fault:
    kind: str
    problem: str
    remedy: str
    path: str | None = None
    series: str | None = None
    job: int | None = None


@dataclass(frozen=True, slots=True)
class ListedFile:
    """`path` is within the data folder. With no `digest`, nothing says what the file must hold."""

    path: str
    digest: str | None
    kind: str
    series: str | None = None
    job: int | None = None

    def fault(self, problem: str, remedy: str | None = None) -> Fault:
        remedy = remedy or REMEDIES[self.kind]
        return Fault(self.kind, problem, remedy, path=self.path, series=self.series, job=self.job)


Track = Callable[[Sequence[ListedFile]], Iterable[ListedFile]]


def file_digest(path: Path) -> str | None:
    try:
        return checksum(path)
    except OSError:
        return None


def state_of(path: Path) -> str:
    """A word for what is wrong with a file that is not sound."""
    try:
        path.open("rb").close()
    except FileNotFoundError:
        return "missing"
    except OSError as error:
        return f"unreadable ({error.strerror})"
    return "damaged"


def files_under(root: Path, *folders: str) -> Iterator[str]:
    for name in folders:
        for path in (root / name).rglob("*"):
            within = path.relative_to(root)
            if LOST_AND_FOUND not in within.parts and path.is_file():
                yield str(within)


def inventory(db: Session, root: Path) -> list[ListedFile]:
    images = db.execute(select(Instance.path, Instance.digest, Instance.series_uid))
    return [
        *(ListedFile(path, digest, "image", series) for path, digest, series in images),
        *results_in(db, root),
        *models_under(root),
    ]


def results_in(db: Session, root: Path) -> Iterator[ListedFile]:
    sent: dict[int, list[str]] = {}
    for job, path in db.execute(select(Delivery.job_id, Delivery.path).where(Delivery.path != "")):
        sent.setdefault(job, []).append(path)
    jobs = select(Job.id, Job.series_uid, Job.identity, Job.digests)
    for job, series, identity, hashes in db.execute(
        jobs.where(Job.state.not_in(UNFINISHED), ~Job.removed).order_by(Job.id)
    ):
        folder = ResultFolder.relative(job)
        digests: dict[str, str | None] = {}
        if hashes:
            digests[str(folder.report)] = None  # the report goes first
        digests |= dict.fromkeys(sent.get(job, ()))
        for path in files_under(root, str(folder.path)):
            if folder.is_result(Path(path)):
                digests[path] = None
        digests |= {str(folder.file(name)): digest for name, digest in hashes.items()}
        is_foreign = is_another_jobs(root / folder.report, identity, hashes.get(REPORT))
        for path, digest in digests.items():
            yield ListedFile(path, UNSOUND if is_foreign else digest, "result", series, job)


def is_another_jobs(report: Path, identity: str, digest: str | None) -> bool:
    """A migration hashes whatever lies under a job's number, so a hash alone does not tell."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads(report.read_bytes())["identity"] != identity:
            return digest in (None, file_digest(report))
    return False


def models_under(root: Path) -> Iterator[ListedFile]:
    """A card has the hash of its weights. If the two disagree, either may be the damaged one."""
    digests: dict[str, str | None] = dict.fromkeys(
        path for path in files_under(root, "models") if PARTIAL not in path
    )
    names = {Path(path).parts[1] for path in digests if Path(path).name in (CARD, WEIGHTS)}
    for name in names:
        weights, card = f"models/{name}/{WEIGHTS}", f"models/{name}/{CARD}"
        digests[weights] = digests[card] = UNSOUND
        with suppress(InputError, OSError):
            model = Model.open(root / "models" / name)
            model.verified_weights()
            digests[weights] = model.card.sha256
            digests[card] = None
    names |= {model.card.name for model in models_in(BUNDLED)}
    for path in (each for each in digests if each.endswith(".active")):
        digests[path] = UNSOUND
        with suppress(OSError, ValueError):
            if names.issuperset((root / path).read_text("utf-8").split()[-1:]):
                digests[path] = checksum(root / path)
    if (root / DEMO_MARKER_FILE).exists():
        digests[DEMO_MARKER_FILE] = None
    return (ListedFile(path, digest, "model") for path, digest in sorted(digests.items()))


def faults_of_index(db: Session) -> list[Fault]:
    try:
        faults = [Fault("index", each, REMEDIES["index"]) for each in damage_to(db)]
        try:
            audit.verify(db)
        except InputError as error:
            faults.append(Fault("audit", str(error), REMEDIES["audit"]))
    except (DBAPIError, ValueError, KeyError) as error:
        return [unreadable_index(error)]
    return faults


def unreadable_index(error: Exception) -> Fault:
    # Other errors may quote a row.
    cause = getattr(getattr(error, "orig", error), "sqlite_errorname", type(error).__name__)
    return Fault("index", f"The index cannot be read ({cause}).", REMEDIES["index"])


def damage_to(db: Session) -> Iterator[str]:
    if db.get_bind().dialect.name == "sqlite":
        answer = db.scalar(text("PRAGMA integrity_check(1)"))
        if answer != "ok":
            yield f"The index is damaged: {' '.join(answer.split())}"
        if broken := db.execute(text("PRAGMA foreign_key_check")).first():
            yield f"A row of the index's table '{broken[0]}' refers to one that is gone."
    for table in Base.metadata.sorted_tables:
        for _ in db.execute(select(table).execution_options(yield_per=2000)):
            pass  # each row can be read and decoded
    images = select(Instance.path, Instance.digest, Instance.series_uid)
    for path, digest, series in db.execute(images):
        if path != f"{folder_of(series)}/{digest[:32]}.dcm":
            yield f"The index's entry for {path} has changed."
