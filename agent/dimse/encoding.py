"""Encode the file meta group and the C-STORE response, which each received object needs.

pynetdicom would write the same bytes, but more slowly: see docs/developers/benchmarks.md.
"""

from __future__ import annotations

from struct import pack

from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_VERSION

C_STORE_RSP, NO_DATA_SET = 0x8001, 0x0101
LONGEST_REPLY_BYTES = 512  # with its UIDs, comment and headers at their longest, and to spare


def file_start(sop_class: str, sop_instance: str, syntax: str) -> bytes:
    """The preamble and the file meta group (PS3.10 7.1). A resend's hash depends on them."""

    def element(number: int, vr: bytes, value: bytes) -> bytes:
        return pack("<HH2sH", 0x0002, number, vr, len(value)) + value

    group = (
        pack("<HH2s2xL", 0x0002, 0x0001, b"OB", 2)
        + b"\0\1"
        + element(0x0002, b"UI", padded(sop_class))
        + element(0x0003, b"UI", padded(sop_instance))
        + element(0x0010, b"UI", padded(syntax))
        + element(0x0012, b"UI", padded(PYNETDICOM_IMPLEMENTATION_UID))
        + element(0x0013, b"SH", padded(PYNETDICOM_IMPLEMENTATION_VERSION, b" "))
    )
    return bytes(128) + b"DICM" + element(0x0000, b"UL", pack("<L", len(group))) + group


def store_reply(
    sop_class: str, sop_instance: str, message_id: int, status: int, comment: str
) -> bytes:
    """The command set of a C-STORE response (PS3.7 9.3.1.2)."""

    def element(number: int, value: bytes) -> bytes:
        return pack("<HHL", 0x0000, number, len(value)) + value

    group = (
        element(0x0002, padded(sop_class))
        + element(0x0100, pack("<H", C_STORE_RSP))
        + element(0x0120, pack("<H", message_id))
        + element(0x0800, pack("<H", NO_DATA_SET))
        + element(0x0900, pack("<H", status))
        + (element(0x0902, padded(comment, b" ")) if comment else b"")
        + element(0x1000, padded(sop_instance))
    )
    return element(0x0000, pack("<L", len(group))) + group


def padded(value: str, padding: bytes = b"\0") -> bytes:
    return value.encode("latin-1", "replace") + padding * (len(value) % 2)
