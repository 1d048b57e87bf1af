"""Write the sequences that have an item for each contour or frame straight to bytes.

Thirty structures have over a thousand such items. With pydicom's data sets for them, a structure
set takes three times as long to write, which adds seconds to every job.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache

from pydicom.charset import default_encoding
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag

Value = str | bytes | Sequence[bytes]  # text, a binary value, or a sequence's packed items


def packed(*, implicit: bool = False, **attributes: Value) -> bytes:
    """Little-endian elements (PS3.5 7.1). In Explicit VR only a sequence may pass 64 KiB."""
    parts = []
    for keyword in sorted(attributes, key=entry_of):
        tag, vr = entry_of(keyword)
        value = bytes_of(attributes[keyword], vr)
        if implicit:
            head = struct.pack("<HHI", tag.group, tag.element, len(value))
        else:
            layout = "<HH2s2xI" if vr == "SQ" else "<HH2sH"
            head = struct.pack(layout, tag.group, tag.element, vr.encode(), len(value))
        parts += [head, value]
    return b"".join(parts)


def sequence(keyword: str, items: Sequence[bytes], implicit: bool = False) -> RawDataElement:
    """For a dataset that will be saved in the encoding that the items have."""
    value = bytes_of(items, "SQ")
    return RawDataElement(Tag(keyword), "SQ", len(value), value, 0, implicit, True)


@cache
def entry_of(keyword: str) -> tuple[BaseTag, str]:
    return Tag(keyword), dictionary_VR(keyword)


def bytes_of(value: Value, vr: str) -> bytes:
    if isinstance(value, str):
        encoded = value.encode(default_encoding)
        if len(encoded) % 2:
            encoded += b"\0" if vr == "UI" else b" "
        return encoded
    if isinstance(value, bytes):
        return value
    return b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(item)) + item for item in value)
