"""Check stored files against the hashes that the index has for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agent.common.disk import digest_of
from pipelines.contract import Code, InputError
from pipelines.models import checksum

GONE = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


class DamageError(InputError):
    """A stored file is missing, or is not what was stored."""

    code = Code.DAMAGED_ON_DISK


@dataclass(frozen=True)
class Stored:
    """A file that the index has a hash for. The `complaint` is raised if they disagree."""

    path: Path
    digest: str | None
    complaint: str

    def sound_path(self) -> Path:
        if not is_sound(self.path, self.digest):
            raise DamageError(self.complaint)
        return self.path

    def content(self) -> bytes:
        """The very bytes that were hashed, since a file can change between two readings."""
        with suppress(*GONE):
            content = self.path.read_bytes()
            if digest_of(content) == self.digest:
                return content
        raise DamageError(self.complaint)


def is_sound(path: Path, digest: str | None) -> bool:
    try:
        return checksum(path) == digest
    except GONE:
        return False


@contextmanager
def unchanged(files: Sequence[Stored]) -> Iterator[None]:
    """For work that reads files some time after their check. A touched one is hashed anew."""
    before = [stamp_of(each.path) for each in files]
    yield
    for file, stamp in zip(files, before, strict=True):
        if stamp_of(file.path) != stamp:
            file.sound_path()


def stamp_of(path: Path) -> tuple[int, ...] | None:
    with suppress(*GONE):
        found = path.stat()
        return found.st_ino, found.st_size, found.st_ctime_ns
    return None
