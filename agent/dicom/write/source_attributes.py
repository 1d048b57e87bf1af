"""What a result takes over from its source image: the patient's and the study's attributes."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, PersonName

from agent.dicom.files import Header
from agent.dicom.frames import Frame
from agent.dicom.values import parts
from pipelines.contract import InputError

REFERENCE = ("ReferencedSOPClassUID", "ReferencedSOPInstanceUID")
CODE_VALUES = ("CodeValue", "LongCodeValue", "URNCodeValue")
MAY_BE_EMPTY = ("ReferencedPerformedProcedureStepSequence", "PerformedProcedureCodeSequence")
LAST_INHERITED_GROUP = 0x0040


def inherit(result: Dataset, source: Dataset) -> None:
    """Give inherited text its very bytes, and drop the inherited items that say nothing.

    Text need not fit its character set, nor survive decoding and encoding. The `source` must be
    freshly read, since pydicom forgets the bytes of whatever it has decoded.
    """
    for tag in sorted(result.keys() & source.keys()):
        if tag.group > LAST_INHERITED_GROUP:
            return
        raw = source.get_item(tag)
        copied = result[tag]
        is_text = copied.VR in CUSTOMIZABLE_CHARSET_VR
        if copied.VR == "SQ":
            inherit_items(result, copied, source[tag])
        elif copied.VR == "DS":
            result[tag] = DataElement(tag, "DS", readable(source, copied.keyword))
        elif is_text and isinstance(raw.value, bytes) and copied.value in forms_of(source[tag]):
            value = PersonName(raw.value) if copied.VR == "PN" else raw.value
            result[tag] = DataElement(tag, copied.VR, value, already_converted=True)


def readable(source: Dataset, keyword: str) -> list[Any]:
    """A weight or size with a decimal point, or else nothing."""
    frame = Frame(Header(Path(), source))
    with suppress(InputError):
        frame.scalar(keyword)
        return frame.values(keyword)
    return []


def forms_of(element: DataElement) -> list[object]:
    """highdicom is given just the first part of a name that has several."""
    if element.VR == "PN":
        return [element.value, *parts(element.value)[:1]]
    return [element.value]


def inherit_items(result: Dataset, copied: DataElement, original: DataElement) -> None:
    items = []
    for number, item in enumerate(copied.value):
        if not is_hollow(item):
            own = Dataset({each.tag: each for each in item})
            items.append(own)
            if original.VR == "SQ" and number < len(original.value):
                inherit(own, original.value[number])
    if items or copied.keyword in MAY_BE_EMPTY:
        result[copied.tag] = DataElement(copied.tag, "SQ", items)
    else:
        del result[copied.tag]


def is_hollow(item: Dataset) -> bool:
    """Worklists and anonymisers leave references and codes without their values."""
    if any(keyword in item for keyword in REFERENCE):
        return not all(map(item.get, REFERENCE))
    if any(keyword in item for keyword in ("CodeMeaning", *CODE_VALUES)):
        has_scheme = item.get("CodingSchemeDesignator") or item.get("URNCodeValue")
        return not (has_scheme and item.get("CodeMeaning") and any(map(item.get, CODE_VALUES)))
    return all(each.is_empty for each in item)
