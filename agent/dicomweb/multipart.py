"""Bodies of type multipart/related, whose parts are DICOM files (PS3.18 8.6.1.2)."""

from __future__ import annotations

import secrets
from collections.abc import Callable

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from pipelines.contract import InputError

DICOM = "application/dicom"
FILES = f'multipart/related; type="{DICOM}"'


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def pack(*files: bytes) -> tuple[str, bytes]:
    """The Content-Type, and the body."""
    boundary = secrets.token_hex(16)
    head = f"--{boundary}\r\nContent-Type: {DICOM}\r\nContent-Length: %d\r\n\r\n".encode()
    pieces = []
    for file in files:
        pieces += [head % len(file), file, b"\r\n"]
    pieces.append(f"--{boundary}--\r\n".encode())
    return f"{FILES}; boundary={boundary}", b"".join(pieces)


class Unpacker:
    """Hands on the parts' bytes as they come. A body `is_whole` once its last boundary has."""

    def __init__(
        self, content_type: str, on_data: Callable[[bytes], None], on_part_end: Callable[[], None]
    ) -> None:
        options = parse_options_header(content_type.encode("latin-1", "replace"))[1]
        inner = media_type(options.get(b"type", DICOM.encode()).decode("latin-1"))
        if (media_type(content_type), inner) != ("multipart/related", DICOM):
            raise InputError(f"The body is not {FILES}.")
        if not (boundary := options.get(b"boundary")):
            raise InputError("The body's Content-Type names no boundary.")
        self.is_whole = False
        try:
            self.parser = MultipartParser(
                boundary,
                {
                    "on_part_data": lambda data, start, end: on_data(data[start:end]),
                    "on_part_end": on_part_end,
                    "on_end": self.on_end,
                },
            )
        except FormParserError:
            raise InputError("The body's boundary is too long.") from None

    def on_end(self) -> None:
        self.is_whole = True

    def feed(self, chunk: bytes) -> None:
        try:
            self.parser.write(chunk)
        except FormParserError:
            raise InputError("The body is not valid multipart.") from None
