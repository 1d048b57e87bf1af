"""Studies that come as one thing: a zip file, or a DICOMDIR with the files that it lists."""

from __future__ import annotations

import errno
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path, PureWindowsPath

from agent.common.escaping import file_name
from agent.common.limits import MOST_ZIP_BYTES, MOST_ZIP_FILES
from agent.config.node import Limits
from agent.dicom.files import files_under, read
from agent.dicom.values import parts
from pipelines.contract import InputError

ENCRYPTED = 0x1
# The other methods inflate a block at a time, without a bound.
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def is_zip(path: Path) -> bool:
    """By its name, since documents and spreadsheets are zip files too."""
    return path.suffix.lower() == ".zip" and not path.name.startswith("._")


def unpack(path: Path, scratch: Path, limits: Limits) -> dict[Path, str]:
    """Each file, with its name in the zip. Those names never choose where a file is written."""
    files: dict[Path, str] = {}
    folders: dict[PureWindowsPath, int] = {}
    try:
        with zipfile.ZipFile(path) as zip_file:
            members = [
                each for each in zip_file.infolist() if not each.filename.endswith(("/", "\\"))
            ]
            check_members(
                members, shutil.disk_usage(scratch).free - 1e9 * limits.least_free_gb, limits
            )
            for number, member in enumerate(members):
                name = PureWindowsPath(member.filename)  # which takes either separator
                if name.name.startswith("._"):
                    continue
                folder = scratch / str(folders.setdefault(name.parent, len(folders)))
                folder.mkdir(exist_ok=True)
                file = folder / file_name(name.name[-70:])
                if file.exists():
                    file = file.with_name(f"{number}~{file.name}")
                with zip_file.open(member) as source, file.open("wb") as copy:
                    shutil.copyfileobj(source, copy)  # zipfile stops at the stated size
                files[file] = member.filename
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise InputError(
            f"it is cut off, or is not a valid zip ({type(error).__name__})"
        ) from error
    return files


def check_members(members: list[zipfile.ZipInfo], room: float, limits: Limits) -> None:
    size = sum(each.file_size for each in members)
    if len(members) > MOST_ZIP_FILES:
        raise InputError(f"it holds {len(members):,} files; the limit is {MOST_ZIP_FILES:,}")
    if size > MOST_ZIP_BYTES:
        raise InputError(f"it holds {size / 1e9:.0f} GB; the limit is {MOST_ZIP_BYTES / 1e9:.0f}")
    if any(each.flag_bits & ENCRYPTED or each.compress_type not in METHODS for each in members):
        raise InputError("it is encrypted, or packed by another method than Deflate. Unpack it")
    if size > room:
        raise OSError(errno.ENOSPC, limits.too_full.removesuffix("."))


def files_given(paths: Iterable[Path]) -> list[Path]:
    """The files that a user means by some paths."""
    found: list[Path] = []
    for path in paths:
        is_dicomdir = path.is_file() and path.name.upper().startswith("DICOMDIR")
        found += listed_in(path) if is_dicomdir else files_under([path])
    return found


def listed_in(dicomdir: Path) -> Iterator[Path]:
    """A CD's names may come in any case, and with a version. A file that is not there is named."""

    @cache
    def entries(folder: Path) -> dict[str, Path]:
        found = folder.iterdir() if folder.is_dir() else ()
        return {each.name.upper().removesuffix(";1").rstrip("."): each for each in found}

    try:
        records = read(dicomdir).get("DirectoryRecordSequence", [])
        names = [[str(part) for part in parts(each.get("ReferencedFileID"))] for each in records]
    except Exception as error:  # pydicom parses a value when it is first asked for
        raise InputError(f"{dicomdir} cannot be read. Give its folder instead.") from error
    for name in filter(None, names):
        path = dicomdir.parent
        for part in name:
            path = entries(path).get(part.strip().upper()) or path / file_name(part)
        yield path
