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
from typing import BinaryIO, TypeVar

from sqlalchemy.exc import OperationalError

PARTIAL = ".partial-"
DISK_FULL = "The disk that holds the data folder is full."

Made = TypeVar("Made")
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


def in_folder(folder: Path, act: Callable[[], Made]) -> Made:
    """The folder is made if it has to be. Nearly always it is there."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return act()
    make_folder(folder)
    return act()


@contextmanager
def staged(
    folder: Path,
    chunks: Iterable[bytes],
    mode: int | None = None,
    before_sync: Callable[[Path], None] = lambda _: None,
) -> Iterator[Path]:
    """A hidden file, safely on disk. It is removed afterwards, unless it was put in `place`."""
    handle, name = in_folder(folder, lambda: tempfile.mkstemp(dir=folder, prefix=PARTIAL))
    partial = Path(name)
    try:
        try:
            if mode is not None:
                with suppress(PermissionError):  # a Windows share has its own permissions
                    os.fchmod(handle, mode)
            write_all(handle, chunks)
            before_sync(partial)
            os.fsync(handle)
        finally:
            os.close(handle)
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def write_all(handle: int, chunks: Iterable[bytes]) -> None:
    """A file object would make three more system calls, and each one slows the other senders."""
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            rest = rest[os.write(handle, rest) :]


def place(partial: Path, path: Path) -> None:
    in_folder(path.parent, lambda: partial.replace(path))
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
