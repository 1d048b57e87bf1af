"""Writes that a crash or a power cut cannot leave half done."""

from __future__ import annotations

import errno
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sqlalchemy.exc import OperationalError

PARTIAL = ".partial-"
DISK_FULL = "The disk that holds the data folder is full."

Content = bytes | BinaryIO
"""An open file stands for what is too large to be held in memory."""


def size_of(content: Content) -> int:
    return len(content) if isinstance(content, bytes) else os.fstat(content.fileno()).st_size


def chunks_of(content: Content) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield content
    else:
        content.seek(0)
        while chunk := content.read(2**20):
            yield chunk


def digest_of(content: Content) -> str:
    hashed = hashlib.sha256()
    for chunk in chunks_of(content):
        hashed.update(chunk)
    return hashed.hexdigest()


def sync_folder(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems do not sync folders
            raise
    finally:
        os.close(handle)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


@contextmanager
def staged(
    folder: Path,
    chunks: Iterable[bytes],
    mode: int | None = None,
    before_sync: Callable[[Path], None] = lambda _: None,
) -> Iterator[Path]:
    """A hidden file, safely on disk. It is removed afterwards, unless it was put in `place`."""
    make_folder(folder)
    handle, partial = tempfile.mkstemp(dir=folder, prefix=PARTIAL)
    try:
        with os.fdopen(handle, "wb") as file:
            if mode is not None:
                with suppress(PermissionError):  # a Windows share has its own permissions
                    os.fchmod(handle, mode)
            file.writelines(chunks)
            file.flush()
            before_sync(Path(partial))
            os.fsync(handle)
        yield Path(partial)
    finally:
        Path(partial).unlink(missing_ok=True)


def place(partial: Path, path: Path) -> None:
    make_folder(path.parent)
    partial.replace(path)
    sync_folder(path.parent)


def write_file(path: Path, content: Content, mode: int | None = None) -> None:
    """Only the file's owner can read it, unless a `mode` says otherwise."""
    with staged(path.parent, chunks_of(content), mode) as partial:
        place(partial, path)


def write_folder(folder: Path, files: Mapping[str, Content]) -> None:
    """All files appear at once. If another writer got there first, its files stay."""
    make_folder(folder.parent)
    partial = Path(tempfile.mkdtemp(dir=folder.parent, prefix=PARTIAL))
    try:
        for name, content in files.items():
            write_file(partial / name, content)
        partial.rename(folder)
    except OSError:
        shutil.rmtree(partial)
        if not folder.is_dir():
            raise
    sync_folder(folder.parent)


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, OperationalError):
        return getattr(error.orig, "sqlite_errorname", "") == "SQLITE_FULL"
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
