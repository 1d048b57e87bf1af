"""What became of each object of a STOW-RS request: the response module of PS3.18 annex I."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from xml.etree import ElementTree

from pydicom.datadict import dictionary_VR, keyword_for_tag, tag_for_keyword

JSON, XML = "application/dicom+json", "application/dicom+xml"
STORED, FAILED, OTHER = "ReferencedSOPSequence", "FailedSOPSequence", "OtherFailuresSequence"
UNKNOWN_CLASS, UNKNOWN_SYNTAX, CANNOT_UNDERSTAND = 0x0122, 0xC122, 0xC000

Model = dict[str, Any]
"""A data set in the JSON model of annex F. pydicom's own would take a kilobyte for each object."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """A `reason` is that of a failure or, if the object `is_stored`, of a warning."""

    is_stored: bool
    reason: int = 0
    sop_class: str = ""
    sop_instance: str = ""


def status_of(outcomes: Sequence[Outcome]) -> HTTPStatus:
    stored = sum(each.is_stored for each in outcomes)
    if stored == len(outcomes):
        return HTTPStatus.OK
    return HTTPStatus.ACCEPTED if stored else HTTPStatus.CONFLICT


def key(keyword: str) -> str:
    return f"{tag_for_keyword(keyword):08X}"


def model(**attributes: Any) -> Model:
    """Empty attributes are left out."""
    dataset = {}
    for keyword, value in attributes.items():
        if value:
            values = value if isinstance(value, list) else [value]
            dataset[key(keyword)] = {"vr": dictionary_VR(keyword), "Value": values}
    return dataset


def write(outcomes: Sequence[Outcome], media_type: str) -> bytes:
    lists: dict[str, list[Model]] = {FAILED: [], STORED: [], OTHER: []}
    for each in outcomes:
        if each.is_stored:
            sequence = STORED
        elif each.sop_instance:
            sequence = FAILED
        else:
            sequence = OTHER
        lists[sequence].append(
            model(
                ReferencedSOPClassUID=each.sop_class,
                ReferencedSOPInstanceUID=each.sop_instance,
                FailureReason=each.reason,
            )
        )
    # RetrieveURL is of type 2, and empty since nothing can be retrieved from the node.
    module = {key("RetrieveURL"): {"vr": "UR"}} | model(**lists)
    if media_type == JSON:
        return json.dumps(module).encode()
    root = ElementTree.Element("NativeDicomModel", {"xml:space": "preserve"})
    root.set("xmlns", "http://dicom.nema.org/PS3.19/models/NativeDICOM")
    fill(root, module)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def fill(parent: ElementTree.Element, attributes: Model) -> None:
    """As in PS3.19 A.1."""
    for tag, attribute in attributes.items():
        names = {"tag": tag, "vr": attribute["vr"], "keyword": keyword_for_tag(int(tag, 16))}
        element = ElementTree.SubElement(parent, "DicomAttribute", names)
        for number, value in enumerate(attribute.get("Value", ()), 1):
            if attribute["vr"] == "SQ":
                fill(ElementTree.SubElement(element, "Item", number=str(number)), value)
            else:
                ElementTree.SubElement(element, "Value", number=str(number)).text = str(value)


def read(body: bytes) -> Outcome | None:
    """For a request of one object. None where the answer does not tell."""

    def values(attributes: Model, keyword: str) -> list[Any]:
        return list(attributes.get(key(keyword), {}).get("Value") or ())

    try:
        module = json.loads(body)
        if isinstance(module, list):
            (module,) = module
        if failed := values(module, FAILED) + values(module, OTHER):
            reasons = values(failed[0], "FailureReason")
            return Outcome(
                is_stored=False, reason=int(reasons[0]) if reasons else CANNOT_UNDERSTAND
            )
        if stored := values(module, STORED):
            reasons = values(stored[0], "WarningReason")
            return Outcome(is_stored=True, reason=int(reasons[0]) if reasons else 0)
    except (ValueError, TypeError, AttributeError):
        pass
    return None
