"""An attribute's values. The slices of a scan repeat most of theirs, so each is parsed once."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from pydicom import Dataset
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag

# Their values never change once parsed, and depend on nothing in a dataset but its character set.
SHAREABLE_VRS = {"AS", "CS", "DA", "DS", "DT", "FD", "FL", "IS", "LO", "SH", "TM", "UI", "UL", "US"}
MOST_SHARED_BYTES = 256


def values_in(dataset: Dataset, keyword: str) -> list[Any]:
    """What `dataset.get` gives, as a list. It is empty where the attribute is absent or empty."""
    tag, vr = entry_of(keyword)
    if tag is None or vr not in SHAREABLE_VRS:
        return parts(dataset.get(keyword))
    element = dataset.get_item(tag, keep_deferred=True)
    if element is None:
        return []
    character_set = dataset.original_character_set
    if (
        isinstance(element, RawDataElement)
        and element.VR in (vr, None)
        and element.value
        and element.length <= MOST_SHARED_BYTES
        and character_set
    ):
        encodings = (character_set,) if isinstance(character_set, str) else tuple(character_set)
        return list(parsed(keyword, element.value, element.is_little_endian, encodings))
    return parts(dataset.get(keyword))


def parts(value: Any) -> list[Any]:
    if isinstance(value, MultiValue | list | tuple):
        return list(value)
    return [] if value is None or value == "" else [value]


@lru_cache(1024)
def entry_of(keyword: str) -> tuple[BaseTag | None, str | None]:
    """Its tag and VR in the standard's dictionary."""
    tag = tag_for_keyword(keyword)
    return (None, None) if tag is None else (BaseTag(tag), dictionary_VR(tag))


@lru_cache(4096)
def parsed(
    keyword: str, written: bytes, is_little_endian: bool, encodings: tuple[str, ...]
) -> tuple[Any, ...]:
    tag, vr = entry_of(keyword)
    assert tag is not None
    element = RawDataElement(tag, vr, len(written), written, 0, False, is_little_endian)
    return tuple(parts(convert_raw_data_element(element, encoding=list(encodings)).value))
