"""Keep a large object out of memory while it arrives."""

from __future__ import annotations

import tempfile
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from pynetdicom.association import Association

from agent.common.disk import PARTIAL, make_folder
from agent.common.limits import MOST_BYTES_IN_MEMORY
from agent.dimse.workarounds import arriving_data, arriving_file_start, divert_data

START_BYTES = 2**20


class Spool(BytesIO):
    """Stands in for pynetdicom's buffer, and writes a DICOM file that has no name.

    Past the limit or after a `fault` it keeps only the `start`, and drops the rest as it comes.
    """

    def __init__(self, folder: Path, meta: bytes, gathered: bytes, most_bytes: int) -> None:
        super().__init__()
        self.start = meta + gathered[:START_BYTES]
        self.room = most_bytes
        self.file: BinaryIO | None = None
        self.fault: OSError | None = None
        try:
            make_folder(folder)
            self.file = tempfile.TemporaryFile(dir=folder, prefix=PARTIAL)  # noqa: SIM115
        except OSError as error:
            self.fault = error
        self.write(meta)
        self.write(gathered)

    def write(self, content: Any) -> int:
        self.room -= len(content)
        try:
            if self.file and self.room >= 0:
                self.file.write(content)
                self.file.flush()
                return len(content)
        except OSError as error:
            self.fault = error
        self.file = None  # which frees its room on the disk
        return len(content)


def spool_if_large(association: Association, folder: Path, most_bytes: int) -> None:
    data = arriving_data(association)
    if data and data.tell() > min(MOST_BYTES_IN_MEMORY, most_bytes):
        meta = arriving_file_start(association)
        divert_data(association, Spool(folder, meta, data.getvalue(), most_bytes))


def start_of_unfinished(association: Association) -> bytes:
    """The first bytes of the object that was on its way, if one was."""
    if (data := arriving_data(association)) is None:
        return b""
    if isinstance(data, Spool):
        return data.start
    return arriving_file_start(association) + data.getvalue()[:START_BYTES]
