"""Take the DICOM files of a multipart body into the archive as they come, as C-STORE would."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO

from pydicom import uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import Tag

from agent.archive.instances.incomplete_series import FILE
from agent.common.limits import MOST_BYTES_IN_MEMORY, MOST_FRAMES
from agent.dicom.files import syntaxes_for, text
from agent.dicomweb.multipart import Unpacker
from agent.dicomweb.outcomes import CANNOT_UNDERSTAND, UNKNOWN_CLASS, UNKNOWN_SYNTAX, Outcome
from agent.dimse.encoding import file_start
from agent.dimse.uids import ONE_UID, STORAGE_CLASSES
from agent.intake.receiving import PREAMBLE_BYTES, Transfer
from agent.intake.spooling import START_BYTES, Spool
from agent.intake.unreadable_objects import ObjectUids, uids_in
from pipelines.contract import InputError


class TooManyError(InputError):
    """A body has more parts than can be answered for."""


@dataclass(frozen=True)
class FileMeta:
    """What a file says that it is, and where its data set begins."""

    sop_class: str = ""
    sop_instance: str = ""
    syntax: str = ""
    length: int = 0

    @property
    def encoded(self) -> bytes:
        """The sender's preamble and meta group are not kept, so nothing can hide in them."""
        return file_start(self.sop_class, self.sop_instance, self.syntax) if self.syntax else b""

    def refusal(self) -> tuple[int, str] | None:
        if not self.syntax:
            return CANNOT_UNDERSTAND, "Not stored: it is cut off, or is not a DICOM file."
        if self.sop_class not in STORAGE_CLASSES:
            return UNKNOWN_CLASS, f"Not stored: SOP class {self.sop_class} is not for storage."
        if self.syntax not in syntaxes_for(uid.CTImageStorage):
            return UNKNOWN_SYNTAX, f"Not stored: it is in {uid.UID(self.syntax).name}."
        return None


def file_meta_of(start: bytes) -> FileMeta:
    """The data set's own UIDs count, since anonymisers leave stale ones in the meta group."""
    file = BytesIO(start)
    with suppress(Exception):  # pydicom has no common error for broken bytes
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        syntax, length = text(meta, "TransferSyntaxUID"), file.tell()
        sop_class = text(meta, "MediaStorageSOPClassUID")
        sop_instance = text(meta, "MediaStorageSOPInstanceUID")
        if syntax != uid.DeflatedExplicitVRLittleEndian:
            dataset = read_dataset(
                file,
                is_implicit_VR=syntax == uid.ImplicitVRLittleEndian,
                is_little_endian=syntax != uid.ExplicitVRBigEndian,
                stop_when=lambda tag, *_: tag > Tag("SOPInstanceUID"),
            )
            sop_class = text(dataset, "SOPClassUID") or sop_class
            sop_instance = text(dataset, "SOPInstanceUID") or sop_instance
        if ONE_UID.fullmatch(syntax) and ONE_UID.fullmatch(sop_class):
            if (
                not (sop_instance.isascii() and sop_instance.isprintable())
                or len(sop_instance) > 64
            ):
                sop_instance = ""
            return FileMeta(sop_class, sop_instance, syntax, length)
    return FileMeta()


class MultipartReceiver:
    """One body is one transfer. An object stays in memory only while it is small."""

    def __init__(self, transfer: Transfer, content_type: str) -> None:
        self.transfer = transfer
        self.outcomes: list[Outcome] = []
        self.parts = Unpacker(content_type, self.on_data, self.on_part_end)
        self.gathered = bytearray()
        self.file_meta = FileMeta()
        self.spool: Spool | None = None

    def feed(self, chunk: bytes) -> None:
        with self.transfer.lock:
            self.parts.feed(chunk)
            if self.parts.is_whole and not self.transfer.released:
                self.transfer.release()

    def on_data(self, data: bytes) -> None:
        if self.spool is not None:
            self.spool.write(data)
            return
        self.gathered += data
        most = self.transfer.limits.object_bytes
        if len(self.gathered) > min(MOST_BYTES_IN_MEMORY, most):
            rest = self.take_gathered()
            self.spool = Spool(self.transfer.incoming, self.file_meta.encoded, rest, most)

    def take_gathered(self) -> bytes:
        self.file_meta = file_meta_of(bytes(self.gathered[:START_BYTES]))
        rest = bytes(self.gathered[self.file_meta.length :])
        self.gathered = bytearray()
        return rest

    def take_part(self) -> tuple[bytes | Spool, bytes]:
        """The object, and its first bytes."""
        spool, self.spool = self.spool, None
        if spool is not None:
            return spool, spool.start
        rest = self.take_gathered()
        content = self.file_meta.encoded + rest
        return content, content

    def on_part_end(self) -> None:
        if len(self.outcomes) >= MOST_FRAMES:
            raise TooManyError(f"The body has over {MOST_FRAMES:,} objects.")
        object_, start = self.take_part()
        file_meta = self.file_meta
        if refusal := file_meta.refusal() or self.transfer.try_to_keep(object_):
            self.refuse(start, *refusal)
        reason = refusal[0] if refusal else 0
        self.outcomes.append(
            Outcome(not refusal, reason, file_meta.sop_class, file_meta.sop_instance)
        )

    def refuse(self, start: bytes, code: int, reason: str) -> None:
        """A DICOMDIR or a stray text file was no image of any series, and must hold none up."""
        uids = uids_in(BytesIO(start))
        preamble = start[:PREAMBLE_BYTES]
        is_dicom = uids.series or not any(preamble) or start.startswith(b"DICM", PREAMBLE_BYTES)
        if code == UNKNOWN_CLASS or not is_dicom:
            self.transfer.report(reason)
            return
        image = (
            uids.image or self.file_meta.sop_instance or FILE + hashlib.sha256(start).hexdigest()
        )
        self.transfer.refuse(ObjectUids(uids.series, image), reason)

    def end(self) -> None:
        """However it ended. The transfer is then ready to be closed."""
        with self.transfer.lock:
            self.transfer.end_within(self.take_part()[1])
