"""A SEG's frames, as some writers really store them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from agent.dicom.files import pixels_of
from pipelines.contract import InputError

PADDINGS = (8, 16, 32)  # in bits


def frames_in(seg: Dataset) -> NDArray[Any]:
    """One-bit frames should follow each other without a gap. Their length shows if they do not."""
    if seg.BitsAllocated != 1 or seg.file_meta.TransferSyntaxUID.is_compressed:
        return pixels_of(seg)
    count, rows, columns = int(seg.get("NumberOfFrames") or 1), int(seg.Rows), int(seg.Columns)
    stored = np.frombuffer(seg.PixelData, np.uint8)
    packed_bytes = rounded_up(count * rows * columns, 16) // 8
    if len(stored) <= packed_bytes:
        return pixels_of(seg)
    layouts = {  # each frame, or each row, begins on a new byte or word
        (runs, bits, rounded_up(bits, padding))
        for runs, bits in ((count, rows * columns), (count * rows, columns))
        for padding in PADDINGS
        if rounded_up(runs * rounded_up(bits, padding), 16) == 8 * len(stored)
    }
    if not layouts and not stored[packed_bytes:].any():
        return pixels_of(seg)
    if len(layouts) != 1:
        raise InputError(
            "The length of the SEG's PixelData does not fit its frames. Export it again."
        )
    ((runs, bits, stride),) = layouts
    unpacked = np.unpackbits(stored, count=runs * stride, bitorder="little")
    return unpacked.reshape(runs, stride)[:, :bits].reshape(count, rows, columns)


def rounded_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def least_inside(seg: Dataset, frames: NDArray[Any]) -> float:
    """The least value of a pixel within a segment. Some write 0 and 1, whatever the maximum."""
    if frames.max(initial=0) == 1:
        return 1
    return float(seg.get("MaximumFractionalValue") or 1) / 2
