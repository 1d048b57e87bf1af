"""Write a binary Segmentation's frames from cropped masks.

highdicom wants all the masks whole, in one array. For thirty structures on a planning CT that takes
over a gigabyte more memory, and more than ten times as long.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.valuerep import format_number_as_ds

from agent.dicom.frames import Frame, plane_of
from agent.dicom.images.split_series import heights
from agent.dicom.images.stacks import Section, Stack
from agent.dicom.images.uneven_spacing import borders_of
from agent.dicom.write.header import reference
from agent.dicom.write.raw_elements import packed, sequence


def packed_code(code: Code) -> bytes:
    return packed(
        CodeValue=code.value,
        CodingSchemeDesignator=code.scheme_designator,
        CodeMeaning=code.meaning,
    )


# In pydicom, codes.DCM.Segmentation is the modality.
SEGMENTATION = packed_code(Code("113076", "DCM", "Segmentation"))
SOURCE = packed_code(codes.DCM.SourceImageForImageProcessingOperation)


def set_frames(seg: Dataset, segments: Sequence[Sequence[Section]], stack: Stack) -> None:
    """Replace all that depends on the frames. They run from the last slice, as highdicom's do."""
    used = sorted({section.index for sections in segments for section in sections}, reverse=True)
    ranks = {index: rank for rank, index in enumerate(used, 1)}
    groups = groups_of(stack, used)
    shared = seg.SharedFunctionalGroupsSequence[0]
    frames = [(n, each) for n, sections in enumerate(segments, 1) for each in reversed(sections)]
    items = []
    for number, section in frames:
        content = packed(DimensionIndexValues=struct.pack("<2I", number, ranks[section.index]))
        own = groups[section.index] | {"FrameContentSequence": [content]}
        if "SegmentIdentificationSequence" not in shared:
            segment = packed(ReferencedSegmentNumber=struct.pack("<H", number))
            own["SegmentIdentificationSequence"] = [segment]
        items.append(packed(implicit=False, **own))
    seg["PerFrameFunctionalGroupsSequence"] = sequence("PerFrameFunctionalGroupsSequence", items)
    sections = [section for _, section in frames]
    seg.NumberOfFrames = len(frames)
    seg.add_new("PixelData", "OB", bits_of(sections, seg.Rows, seg.Columns))
    seg.SegmentsOverlap = "YES" if overlap(sections, seg.Rows, seg.Columns) else "NO"
    if stack.lattice:
        del shared.PixelMeasuresSequence
    elif len(segments) == 1 and 1 < len(used) == used[0] - used[-1] + 1 and not stack.is_tilted:
        seg.DimensionOrganizationType = "3D"


def groups_of(stack: Stack, used: Sequence[int]) -> dict[int, dict[str, list[bytes]]]:
    """The functional groups that the frames on one slice have in common."""
    groups = {index: placement_of(stack.frames[index]) for index in used}
    if stack.lattice:  # there is no common spacing, and each frame is as thick as its slab
        slabs = np.diff(borders_of(heights(stack.frames))).round(4)
        for index in used:
            measures = packed(
                SliceThickness=decimals([slabs[index]]),
                PixelSpacing=decimals(stack.first.pixel_mm[::-1].tolist()),
            )
            groups[index]["PixelMeasuresSequence"] = [measures]
    return groups


def placement_of(frame: Frame) -> dict[str, list[bytes]]:
    source = packed(
        implicit=False,
        **reference(frame),
        SpatialLocationsPreserved="YES",
        PurposeOfReferenceCodeSequence=[SOURCE],
    )
    derivation = packed(SourceImageSequence=[source], DerivationCodeSequence=[SEGMENTATION])
    position = packed(ImagePositionPatient=decimals(plane_of(frame).position.tolist()))
    return {"DerivationImageSequence": [derivation], "PlanePositionSequence": [position]}


def decimals(numbers: Sequence[float]) -> str:
    return "\\".join(format_number_as_ds(float(each)) for each in numbers)


def bits_of(sections: Sequence[Section], rows: int, columns: int) -> bytes:
    """Frames follow each other with no padding, so one may begin within a byte."""
    area = rows * columns
    bits = np.zeros(-(-len(sections) * area // 16) * 2, np.uint8)
    for count, section in enumerate(sections):
        start, spare = divmod(count * area, 8)
        pixels = np.zeros(spare + area, bool)
        pixels[spare:].reshape(rows, columns)[section.window] = section.pixels
        frame = np.packbits(pixels, bitorder="little")
        bits[start : start + len(frame)] |= frame
    return bits.tobytes()


def overlap(sections: Sequence[Section], rows: int, columns: int) -> bool:
    by_slice = defaultdict(list)
    for section in sections:
        by_slice[section.index].append(section)
    for together in by_slice.values():
        taken = np.zeros((rows, columns), bool)
        for section in together:
            if (taken[section.window] & section.pixels).any():
                return True
            taken[section.window] |= section.pixels
    return False
