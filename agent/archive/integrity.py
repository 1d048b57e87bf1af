"""Check stored files against the hashes that the index has for them."""

from __future__ import annotations

from pathlib import Path

from pipelines.contract import Code, InputError
from pipelines.models import checksum


class DamageError(InputError):
    """A stored file is missing, or is not what was stored."""

    code = Code.DAMAGED_ON_DISK


def is_sound(path: Path, digest: str | None) -> bool:
    try:
        return checksum(path) == digest
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return False
