"""The files of a folder or a zip. A zip's paths never name a place on disk."""

from __future__ import annotations

import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from pipelines.contract import InputError

DEEPEST = 6
MOST_TEXT_BYTES = 20_000_000


class Source:
    def __init__(self, path: Path, scratch: Path) -> None:
        self.path, self.scratch = path, scratch
        if path.is_dir():
            found = (each for n in range(DEEPEST) for each in path.glob("*/" * n + "*"))
            sizes = {e.relative_to(path).as_posix(): e.stat().st_size for e in found if e.is_file()}
        else:
            with self.opened_zip() as packed:
                sizes = {each.filename: each.file_size for each in packed.infolist()}
        self.sizes = {name: size for name, size in sizes.items() if "__MACOSX" not in name}

    @contextmanager
    def opened_zip(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as packed:
                yield packed
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"It is not a zip file, or is damaged or locked ({error}).") from error

    def check(self, name: str, most_bytes: int) -> None:
        if name not in self.sizes:
            raise InputError(f"It has no {name}.")
        if self.sizes[name] > most_bytes:
            raise InputError(f"Its {name} is larger than {most_bytes:,} bytes.")

    @contextmanager
    def opened(self, name: str, most_bytes: int) -> Iterator[IO[bytes]]:
        self.check(name, most_bytes)
        if self.path.is_dir():
            with (self.path / name).open("rb") as file:
                yield file
            return
        with self.opened_zip() as packed:
            # Of the other methods, zipfile unpacks more than the size that an entry declares.
            if packed.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError(f"Its {name} is packed in an unusual way. Unpack the zip first.")
            with packed.open(name) as member:
                yield member

    def text(self, name: str) -> str:
        with self.opened(name, MOST_TEXT_BYTES) as file:
            return file.read(MOST_TEXT_BYTES).decode(errors="replace")

    def json(self, name: str) -> Any:
        try:
            return json.loads(self.text(name))
        except (ValueError, RecursionError) as error:
            raise InputError(f"Its {name} is not JSON: {error}.") from error

    def on_disk(self, name: str, most_bytes: int) -> Path:
        if self.path.is_dir():
            self.check(name, most_bytes)
            return self.path / name
        with (
            self.opened(name, most_bytes) as member,
            tempfile.NamedTemporaryFile(dir=self.scratch, delete=False) as copy,
        ):
            shutil.copyfileobj(member, copy)
        return Path(copy.name)
