"""Read a plain slice's pixels from where its header says they lie, without parsing it again."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from agent.dicom.values import values_in

PIXEL_DATA = Tag("PixelData")
FLOAT_PIXEL_DATA = (Tag("FloatPixelData"), Tag("DoubleFloatPixelData"))
LAYOUT = ("Rows", "Columns", "BitsAllocated", "BitsStored", "PixelRepresentation")
GREYS = (["MONOCHROME1"], ["MONOCHROME2"])


@dataclass(frozen=True)
class NativePixels:
    """One frame of 16-bit grey values, which starts `offset` bytes into its file."""

    offset: int
    rows: int
    columns: int
    bits_stored: int
    is_signed: bool

    @classmethod
    def of(cls, dataset: Dataset) -> NativePixels | None:
        """Of an uncompressed little-endian file. None if it is at all odd: pydicom reads those."""
        element = dataset.get_item(PIXEL_DATA, keep_deferred=True)
        if not isinstance(element, RawDataElement) or element.VR not in ("OW", "OB", None):
            return None
        try:
            (rows,), (columns,), (allocated,), (stored,), (signed,) = (
                values_in(dataset, keyword) for keyword in LAYOUT
            )
            is_plain = (
                all(type(each) is int for each in (rows, columns, allocated, stored, signed))
                and 1 <= stored <= allocated == 16
                and signed in (0, 1)
                and 0 < element.length == 2 * rows * columns
                and values_in(dataset, "SamplesPerPixel") == [1]
                and values_in(dataset, "NumberOfFrames") in ([], [1])
                and values_in(dataset, "PhotometricInterpretation") in GREYS
                and not any(tag in dataset for tag in FLOAT_PIXEL_DATA)
            )
        except Exception:  # noqa: BLE001  (pydicom has no common error for broken bytes)
            return None
        return cls(element.value_tell, rows, columns, stored, bool(signed)) if is_plain else None

    def read(self, path: Path) -> NDArray[Any] | None:
        """Stored values, of shape (1, row, column). None if the file ends too early."""
        pixels = np.empty((1, self.rows, self.columns), "<i2" if self.is_signed else "<u2")
        with path.open("rb") as file:
            file.seek(self.offset)
            if file.readinto(pixels.data) < pixels.nbytes:
                return None
        if unused := 16 - self.bits_stored:  # they may hold anything (PS3.5 8.1.1)
            pixels <<= unused
            pixels >>= unused
        return pixels
