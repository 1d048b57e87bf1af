"""From a published model's entry in the table to a checked file, and on to a model."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from agent.common.child_process import command_for
from agent.common.disk import make_folder
from agent.config.section import nearest
from agent.tools.published.download import Download, DownloadError, Report
from pipelines.contract import InputError
from pipelines.imported.published import MODELS, PublishedModel
from pipelines.models import CARD, Model, checksum

DOWNLOADS = "downloads"
FETCHED_AS, FILE_SHA256 = "fetched_as", "file_sha256"  # keys of a card's `training`
STDERR = 2


def published_model(name: str) -> PublishedModel:
    if name not in MODELS:
        hint = nearest(name, MODELS) or f"They are {', '.join(MODELS)}."
        raise InputError(f"contourd knows no published model '{name}'. {hint}")
    return MODELS[name]


@contextmanager
def download_folder(data_dir: Path, published: PublishedModel) -> Iterator[Path]:
    """What was fetched stays after a fault, for the next try. It goes once the model is in."""
    folder = data_dir / DOWNLOADS / published.name
    make_folder(folder)
    try:
        with FileLock(folder.with_name(f"{folder.name}.lock"), timeout=0):
            yield folder
            shutil.rmtree(folder)
    except Timeout:
        raise InputError(f"Another command is fetching {published.name}.") from None


def fetch(published: PublishedModel, folder: Path, report: Report, spare_bytes: float) -> Path:
    path = folder / published.file
    try:
        if published.url:
            Download(published.url, path, report, spare_bytes).run()
        else:
            fetch_with_pip(published, path)
    except DownloadError as error:
        raise InputError(f"{error}\n{by_hand(published)}") from error
    return path


def fetch_with_pip(published: PublishedModel, path: Path) -> None:
    """pip knows the site's index, proxy and certificates. It runs no code to fetch a wheel."""
    options = "--no-deps", "--only-binary", ":all:", "--disable-pip-version-check"
    command = [*command_for("pip"), "download", *options, "--dest", str(path.parent)]
    ended = subprocess.run([*command, str(published.requirement)], stdout=STDERR, check=False)
    if ended.returncode or not path.exists():
        raise DownloadError(f"pip could not fetch {published.file}. Its message is above.")


def by_hand(published: PublishedModel) -> str:
    command = f"pip download --no-deps {published.requirement}"
    if published.url:
        command = f"curl -LO {published.url}"
    return (
        "If this machine has no network, fetch the file on another, and copy it here:\n"
        f"  {command}\n"
        f"  contourd models get {published.name} --from {published.file}"
    )


def checked_hash(published: PublishedModel, path: Path) -> str:
    if path.name != published.file:
        raise InputError(f"The file of {published.name} is called {published.file}.")
    sha256 = checksum(path)
    if published.sha256 not in (None, sha256):
        raise InputError(
            f"{path.name} is damaged, or is not the file that its makers published. Its SHA-256 "
            f"is {sha256}, and {published.sha256} is expected. Nothing was imported."
        )
    return sha256


def converted(published: PublishedModel, path: Path, scratch: Path, name: str) -> Model:
    """Its card has the licence, the warnings and the file's hash."""
    from agent.common.structure_names import standard_name
    from agent.tools.import_model import as_model
    from pipelines.imported.convert import Choices

    sha256 = checked_hash(published, path)
    card = as_model(path, scratch, standard_name, Choices(name, pick=published.pick)).card
    if lacking := [each for each in published.structures if each not in card.structures]:
        raise InputError(
            f"{path.name} is not the model that contourd knows as {published.name}: it lacks "
            f"{', '.join(lacking)}. If you trust the file, use `contourd models import`."
        )
    origin = {"licence": published.licence, FETCHED_AS: published.name, FILE_SHA256: sha256}
    limits = *card.limits, *published.cautions
    card = card.model_copy(update={"training": card.training | origin, "limits": limits})
    (scratch / CARD).write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return Model(scratch, card)


@contextmanager
def discarded_if_unusable(path: Path) -> Iterator[None]:
    """Or every later try would meet the same bad file, such as a proxy's page of refusal."""
    try:
        yield
    except InputError:
        path.unlink(missing_ok=True)
        raise
