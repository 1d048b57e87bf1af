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
    return {
        key(keyword): {"vr": dictionary_VR(keyword), "Value": it if isinstance(it, list) else [it]}
        for keyword, it in attributes.items()
        if it
    }


def write(outcomes: Sequence[Outcome], media_type: str) -> bytes:
    lists: dict[str, list[Model]] = {FAILED: [], STORED: [], OTHER: []}
    for each in outcomes:
        lists[STORED if each.is_stored else FAILED if each.sop_instance else OTHER].append(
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
        (module,) = module if isinstance(module, list) else [module]
        for failed in [*values(module, FAILED), *values(module, OTHER)]:
            return Outcome(False, int([*values(failed, "FailureReason"), CANNOT_UNDERSTAND][0]))
        for stored in values(module, STORED):
            return Outcome(True, int([*values(stored, "WarningReason"), 0][0]))
    except (ValueError, TypeError, AttributeError):
        pass
    return None
