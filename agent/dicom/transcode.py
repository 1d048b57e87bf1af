"""Write a DICOM file anew, in Explicit VR Little Endian."""

from __future__ import annotations

from io import BytesIO

from pydicom import Dataset, uid
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import RawDataElement

from agent.dicom.files import decompress


def as_explicit(dataset: Dataset) -> bytes:
    """It changes the data set, which must be little endian."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_compressed:
        decompress(dataset)
    elif syntax.is_implicit_VR:
        name_types(dataset)
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def name_types(dataset: Dataset) -> None:
    """pydicom would decode each value, and change a name that does not fit its character set."""
    for element in list(dataset.elements()):
        kind = dictionary_VR(element.tag) if dictionary_has_tag(element.tag) else "UN"
        if isinstance(element, RawDataElement) and len(kind) == 2 and kind not in ("SQ", "UN"):
            dataset[element.tag] = element._replace(VR=kind, is_implicit_VR=False)
        elif dataset[element.tag].VR == "SQ":
            for item in dataset[element.tag].value:
                name_types(item)
    dataset.set_original_encoding(is_implicit_vr=False, is_little_endian=True)
