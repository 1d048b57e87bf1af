"""Keep a large object out of memory while it arrives. This reaches into pynetdicom 3.0."""

from __future__ import annotations

import tempfile
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from pynetdicom.association import Association
from pynetdicom.dsutils import create_file_meta, encode_file_meta

from agent.common.disk import PARTIAL, make_folder
from agent.common.limits import MOST_BYTES_IN_MEMORY

START_BYTES = 2**20


class Spool(BytesIO):
    """Stands in for pynetdicom's buffer, and writes a DICOM file that has no name.

    Past the limit or after a `fault` it keeps only the `start`, and drops the rest as it comes.
    """

    def __init__(self, folder: Path, meta: bytes, gathered: bytes, most_bytes: int) -> None:
        super().__init__()
        self.start, self.room = meta + gathered[:START_BYTES], most_bytes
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
    """pynetdicom's own spooling is for every object of the process, in /tmp, with no limit."""
    message: Any = association.dimse.message
    if message is None:
        return
    if message.encoded_command_set.tell() > MOST_BYTES_IN_MEMORY:
        message.encoded_command_set = BytesIO()  # no command is so long
    if message.data_set.tell() > min(MOST_BYTES_IN_MEMORY, most_bytes):
        meta, gathered = meta_of(association), message.data_set.getvalue()
        message.data_set = Spool(folder, meta, gathered, most_bytes)


def start_of_unfinished(association: Association) -> bytes:
    """The first bytes of the object that was on its way, if one was."""
    message: Any = association.dimse.message
    if message is None:
        return b""
    if isinstance(message.data_set, Spool):
        return message.data_set.start
    return meta_of(association) + bytes(message.data_set.getvalue()[:START_BYTES])


def meta_of(association: Association) -> bytes:
    """What `Event.encoded_dataset` puts before a data set; nothing for other messages."""
    message: Any = association.dimse.message
    kind, image = (message.command_set.get(f"AffectedSOP{k}UID") for k in ("Class", "Instance"))
    for context in association.accepted_contexts:
        if kind and image and context.context_id == message.context_id:
            syntax = context.transfer_syntax[0]
            meta = create_file_meta(
                sop_class_uid=kind, sop_instance_uid=image, transfer_syntax=syntax
            )
            return bytes(128) + b"DICM" + encode_file_meta(meta)
    return b""
