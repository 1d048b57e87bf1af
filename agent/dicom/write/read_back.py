"""Read a slice's contours from a structure set that the node wrote, and parse no others.

A reviewer waits for this before the first picture, and pydicom takes some twenty times as long:
over a second for a long scan's set. The node's sets are in Implicit VR with defined lengths, as
`raw_elements` writes them, so they can be stepped through.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator

import numpy as np
from pydicom.charset import default_encoding

from agent.dicom.files import read
from agent.dicom.write.raw_elements import entry_of
from pipelines.imaging.geometry import Floats

HEAD = struct.Struct("<HHI")
NOTHING = memoryview(b"")


def each_in(packed: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The tags and values of an item's elements, or of a sequence's items."""
    at = 0
    while at < len(packed):
        group, element, length = HEAD.unpack_from(packed, at)
        at += HEAD.size + length
        yield group << 16 | element, packed[at - length : at]


def value_in(item: memoryview, keyword: str) -> memoryview:
    return dict(each_in(item)).get(int(entry_of(keyword)[0]), NOTHING)


def items_in(item: memoryview, keyword: str) -> list[memoryview]:
    return [value for _, value in each_in(value_in(item, keyword))]


def text_in(item: memoryview, keyword: str) -> str:
    return str(value_in(item, keyword), default_encoding).strip("\0 ")


class OwnSet:
    """`images` are the scan's slices in order, each a SOPInstanceUID and perhaps a frame number.

    `contours` has for each structure, by the index of a slice, what `points_in` can read.
    """

    def __init__(self, content: bytes) -> None:
        dataset = read(content)

        def top_items(keyword: str) -> list[memoryview]:
            return [item for _, item in each_in(memoryview(dataset.get_item(keyword).value))]

        (frame,) = top_items("ReferencedFrameOfReferenceSequence")
        rois = top_items("ROIContourSequence")
        (study,) = items_in(frame, "RTReferencedStudySequence")
        (series,) = items_in(study, "RTReferencedSeriesSequence")
        self.series_uid = text_in(series, "SeriesInstanceUID")
        self.images: list[tuple[str, int | None]] = []
        indices = {}
        for index, link in enumerate(items_in(series, "ContourImageSequence")):
            number = text_in(link, "ReferencedFrameNumber")
            self.images.append(
                (text_in(link, "ReferencedSOPInstanceUID"), int(number or 0) or None)
            )
            indices[bytes(link)] = index
        self.contours: list[dict[int, list[memoryview]]] = [{} for _ in rois]
        for roi, found in zip(rois, self.contours, strict=True):
            for contour in items_in(roi, "ContourSequence"):
                (link,) = items_in(contour, "ContourImageSequence")
                found.setdefault(indices[bytes(link)], []).append(contour)


def points_in(contour: memoryview) -> Floats:
    return np.fromstring(text_in(contour, "ContourData"), sep="\\").reshape(-1, 3)
