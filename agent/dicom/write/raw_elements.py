"""Write the sequences that have an item for each contour or frame straight to bytes.

Thirty structures have over a thousand such items. With pydicom's data sets for them, a structure
set takes three times as long to write, which adds seconds to every job.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache

from pydicom import DataElement, Dataset
from pydicom.charset import default_encoding
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import BaseTag, Tag

Value = str | bytes | Sequence[bytes]  # text, a binary value, or a sequence's packed items


def packed(*, implicit: bool = False, **attributes: Value) -> bytes:
    """Little-endian elements (PS3.5 7.1). In Explicit VR only a sequence may pass 64 KiB."""
    keywords = sorted(attributes, key=entry_of)
    return b"".join(element_of(*entry_of(each), attributes[each], implicit) for each in keywords)


def element_of(tag: BaseTag, vr: str, value: Value, implicit: bool) -> bytes:
    content = bytes_of(value, vr)
    if implicit:
        return struct.pack("<HHI", tag.group, tag.element, len(content)) + content
    layout = "<HH2s2xI" if vr == "SQ" else "<HH2sH"
    return struct.pack(layout, tag.group, tag.element, vr.encode(), len(content)) + content


def sequence(keyword: str, items: Sequence[bytes], implicit: bool = False) -> RawDataElement:
    """For a dataset that will be saved in the encoding that the items have."""
    value = bytes_of(items, "SQ")
    return RawDataElement(Tag(keyword), "SQ", len(value), value, 0, implicit, True)


class ItemPacker:
    """Gives the bytes that pydicom would, for items that the node has built as data sets.

    pydicom searches a tree anew at each of its levels, and encodes each repeated code again.
    No item may have a character set of its own, or an element whose VR is ambiguous.
    """

    def __init__(self, implicit: bool, encodings: str | list[str]) -> None:
        self.implicit, self.encodings = implicit, encodings
        self.texts: dict[tuple[int, str], bytes] = {}

    def items(self, datasets: Sequence[Dataset]) -> list[bytes]:
        return [b"".join(map(self.element, dataset)) for dataset in datasets]

    def element(self, element: DataElement) -> bytes:
        value = element.value
        if element.VR == "SQ":
            return element_of(element.tag, "SQ", self.items(value), self.implicit)
        if not isinstance(value, str):
            return self.by_pydicom(element)
        if element.VR == "UI":
            return element_of(element.tag, "UI", value, self.implicit)
        key = int(element.tag), value
        if key not in self.texts:
            self.texts[key] = self.by_pydicom(element)
        return self.texts[key]

    def by_pydicom(self, element: DataElement) -> bytes:
        buffer = DicomBytesIO()
        buffer.is_little_endian, buffer.is_implicit_VR = True, self.implicit
        write_data_element(buffer, element, self.encodings)
        return bytes(buffer.getvalue())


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
