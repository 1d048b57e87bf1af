"""Write one result as RTSTRUCT, SEG and SR, and check that they name the right patient."""

from __future__ import annotations

from collections.abc import Sequence
from io import BytesIO

from pydicom import Dataset
from pydicom.charset import convert_encodings, default_encoding

from agent.dicom.files import Header, read, read_header, text
from agent.dicom.images.stacks import Stack
from agent.dicom.write.header import Origin, Region
from agent.dicom.write.raw_elements import ItemPacker, sequence
from agent.dicom.write.rtstruct import build_rtstruct
from agent.dicom.write.seg import build_seg
from agent.dicom.write.source_attributes import inherit
from agent.dicom.write.sr import build_report
from pipelines.contract import InputError

LARGE = 16_384  # bytes: the pixels need not be copied to read a name
IDENTITY = ("PatientID", "IssuerOfPatientID", "PatientName", "StudyInstanceUID")
# These have an item for each structure or each image, and nothing that is taken from the source.
LONG_SEQUENCES = (
    *("StructureSetROISequence", "RTROIObservationsSequence"),
    *("SegmentSequence", "SourceImageSequence", "ReferencedSeriesSequence"),
    *("ContentSequence", "CurrentRequestedProcedureEvidenceSequence"),
)


def encode(
    regions: Sequence[Region], stack: Stack, origin: Origin, keyholes: bool = False
) -> dict[str, bytes]:
    """Each object's file, by modality.

    The SEG and its report have no empty ROI, and no body outline beside other structures: a viewer
    would paint it over them all, and it would take a frame for every slice.
    """
    drawn = [each for each in regions if each.cm3]
    segments = [each for each in drawn if each.role != "EXTERNAL"] or drawn
    seg = build_seg(segments, stack, origin)
    objects = [
        build_rtstruct(regions, stack, origin, keyholes),
        seg,
        build_report(segments, stack, origin, seg),
    ]
    return {each.Modality: as_file(each, stack.headers[0]) for each in objects}


def as_file(result: Dataset, header: Header) -> bytes:
    source = header.dataset
    result.pop("SpecificCharacterSet", None)
    if source.get("SpecificCharacterSet"):
        result.SpecificCharacterSet = source.SpecificCharacterSet
    if header.path.is_file():  # generated images have none
        inherit(result, read_header(header.path).dataset)
    pack_sequences(result)
    buffer = BytesIO()
    result.save_as(buffer, enforce_file_format=True)
    written = read(buffer.getvalue(), defer_size=LARGE)
    # pydicom writes question marks for what a character set lacks, and raises nothing.
    for keyword in IDENTITY:
        if text(written, keyword) != text(source, keyword):
            raise InputError(
                f"The images' {keyword} cannot be written in their SpecificCharacterSet, so a "
                "result could be filed under another patient. Correct the images."
            )
    return buffer.getvalue()


def pack_sequences(result: Dataset) -> None:
    """Pack the long sequences. pydicom would parse raw ones, unless they are in its encoding."""
    characters = result.get("SpecificCharacterSet")
    encodings = convert_encodings(characters) if characters else default_encoding
    implicit = result.file_meta.TransferSyntaxUID.is_implicit_VR
    packer = ItemPacker(implicit, encodings)
    for keyword in LONG_SEQUENCES:
        if keyword in result:
            result[keyword] = sequence(keyword, packer.items(result[keyword].value), implicit)
    result.set_original_encoding(implicit, True, encodings)
