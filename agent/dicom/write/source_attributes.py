"""What a result takes over from its source image: the patient's and the study's attributes."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, PersonName

from agent.dicom.files import Header, parts
from agent.dicom.frames import Frame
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
        raw, ours = source.get_item(tag), result[tag]
        is_text = ours.VR in CUSTOMIZABLE_CHARSET_VR
        if ours.VR == "SQ":
            inherit_items(result, ours, source[tag])
        elif ours.VR == "DS":
            result[tag] = DataElement(tag, "DS", readable(source, ours.keyword))
        elif is_text and isinstance(raw.value, bytes) and ours.value in forms_of(source[tag]):
            value = PersonName(raw.value) if ours.VR == "PN" else raw.value
            result[tag] = DataElement(tag, ours.VR, value, already_converted=True)


def readable(source: Dataset, keyword: str) -> list[Any]:
    """A weight or size with a decimal point, or else nothing."""
    frame = Frame(Header(Path(), source))
    with suppress(InputError):
        frame.scalar(keyword)
        return frame.values(keyword)
    return []


def forms_of(element: DataElement) -> list[object]:
    """highdicom is given just the first part of a name that has several."""
    return [element.value, *parts(element.value)[: element.VR == "PN"]]


def inherit_items(result: Dataset, ours: DataElement, theirs: DataElement) -> None:
    items = []
    for number, item in enumerate(ours.value):
        if not is_hollow(item):
            items.append(own := Dataset({each.tag: each for each in item}))
            if theirs.VR == "SQ" and number < len(theirs.value):
                inherit(own, theirs.value[number])
    if items or ours.keyword in MAY_BE_EMPTY:
        result[ours.tag] = DataElement(ours.tag, "SQ", items)
    else:
        del result[ours.tag]


def is_hollow(item: Dataset) -> bool:
    """Worklists and anonymisers leave references and codes without their values."""
    if any(keyword in item for keyword in REFERENCE):
        return not all(map(item.get, REFERENCE))
    if any(keyword in item for keyword in ("CodeMeaning", *CODE_VALUES)):
        has_scheme = item.get("CodingSchemeDesignator") or item.get("URNCodeValue")
        return not (has_scheme and item.get("CodeMeaning") and any(map(item.get, CODE_VALUES)))
    return all(each.is_empty for each in item)
