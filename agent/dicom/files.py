"""Read DICOM files, and tell whole ones from damaged ones."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import generate_frames
from pydicom.pixels import as_pixel_options, get_decoder, iter_pixels, pixel_array
from pydicom.pixels.utils import get_expected_length

from agent.common.limits import MOST_KEY_CHARACTERS, MOST_VOXELS
from agent.common.threads import run_ahead
from agent.dicom.decoder import AT_ONCE, decode
from agent.dicom.native_pixels import NativePixels
from agent.dicom.values import values_in
from pipelines.contract import InputError

UNCOMPRESSED = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
LOSSLESS = (
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
)
# Taken only from a sender that offers nothing better, since some of them may lose detail.
OTHERS = (
    *(uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.JPEG2000, uid.HTJ2K),
    *(uid.JPEGLSNearLossless, uid.JPEGExtended12Bit, uid.JPEGBaseline8Bit),
)
RARE = (uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
REQUIRED = ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID")
INDEXED = ("FrameOfReferenceUID", "PatientID", "IssuerOfPatientID", "StudyDate", "Modality")
UNDEFINED_LENGTH = 0xFFFFFFFF


@dataclass(frozen=True, eq=False)
class Header:
    """A file's attributes, without its pixels. `damage` says how it is cut short, if it is."""

    path: Path
    dataset: Dataset
    damage: str | None = None
    native_pixels: NativePixels | None = None

    def read_pixels(self) -> NDArray[Any]:
        """Stored values, of shape (frame, row, column). They are read anew, and not kept."""
        pixels = self.native_pixels.read(self.path) if self.native_pixels else None
        return pixels_of(read(self.path)) if pixels is None else pixels


def text(dataset: Dataset, keyword: str) -> str:
    """An attribute as it was written, without its padding; empty where it is absent."""
    joined = "\\".join(str(part).strip() for part in values_in(dataset, keyword))
    return joined.replace("\0", "\N{REPLACEMENT CHARACTER}")


def is_dicom(path: Path) -> bool:
    """Some planning systems write no preamble: their files open with group 0002 or 0008."""
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (start[:2] in (b"\x02\0", b"\x08\0") and start[3:4] == b"\0")


def files_under(paths: Iterable[Path]) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    for path in paths:
        if path.is_dir():
            for folder, folders, names in os.walk(path, onerror=refuse):
                folders.sort()
                files = (Path(folder, name) for name in sorted(names))
                yield from (file for file in files if file.is_file())
        else:
            yield path


def read(source: Path | bytes, defer_size: int | None = None) -> Dataset:
    try:
        stream = BytesIO(source) if isinstance(source, bytes) else source
        dataset = dcmread(stream, defer_size, force=True)
    except Exception as error:  # pydicom has no common error for broken bytes
        if is_machines_fault(error):
            raise
        raise InputError(f"it is cut off or corrupt ({type(error).__name__})") from error
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, _ = dataset.original_encoding
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def shows_broken_bytes(error: Exception) -> bool:
    """pydicom has no common error for broken bytes, so any error counts that has no other cause."""
    return not (isinstance(error, InputError | MemoryError) or is_machines_fault(error))


def is_machines_fault(error: Exception) -> bool:
    """pydicom raises an OSError of its own for a file that ends early, which has no number."""
    return isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)


def read_header(path: Path) -> Header:
    dataset = read(path, defer_size=16_384)
    size = path.stat().st_size
    if dataset.file_meta.TransferSyntaxUID in UNCOMPRESSED and (pixels := NativePixels.of(dataset)):
        return Header(path, dataset, cut_off(dataset, size), pixels)
    return Header(path, dataset, damage_to(dataset, size))


def why_unfileable(dataset: Dataset) -> str | None:
    try:
        lengths = {keyword: len(text(dataset, keyword)) for keyword in (*REQUIRED, *INDEXED)}
    except Exception as error:  # noqa: BLE001  (pydicom parses a value when it is first asked for)
        return f"it is corrupt ({type(error).__name__})"
    for keyword, length in lengths.items():
        if length > MOST_KEY_CHARACTERS:
            return f"its {keyword} has {length} characters"
        if not length and keyword in REQUIRED:
            return f"it has no {keyword}"
    return None


def cut_off(dataset: Dataset, size: int) -> str | None:
    """pydicom reads a file that ends early without complaint."""
    syntax = dataset.file_meta.TransferSyntaxUID
    last = dataset.get_item(max(map(int, dataset.keys()), default=0), keep_deferred=True)
    if (
        isinstance(last, RawDataElement)
        and last.length != UNDEFINED_LENGTH
        and syntax != uid.DeflatedExplicitVRLittleEndian
        and (lacking := last.value_tell + last.length - size) > 0
    ):
        return f"it is cut off: {lacking} bytes are missing"
    return None


def damage_to(dataset: Dataset, size: int) -> str | None:
    if damage := cut_off(dataset, size):
        return damage
    pixels = dataset.get_item("PixelData", keep_deferred=True)
    if pixels is None:
        is_image = "Image Storage" in uid.UID(text(dataset, "SOPClassUID")).name
        has_floats = "FloatPixelData" in dataset or "DoubleFloatPixelData" in dataset
        return "it is cut off: it has no pixels" if is_image and not has_floats else None
    if isinstance(pixels, RawDataElement) and pixels.length != UNDEFINED_LENGTH:
        try:
            lacking = get_expected_length(dataset) - pixels.length
        except Exception:  # noqa: BLE001  (pydicom parses a value when it is first asked for)
            return "it does not say how its pixels are laid out"
        if lacking > 0:
            return f"it is cut off: {lacking} bytes of pixels are missing"
    return None


def pixels_of(dataset: Dataset) -> NDArray[Any]:
    """Stored values, of shape (frame, row, column)."""
    with decoding(dataset) as syntax:
        pixels = np.stack([*each_frame(dataset)]) if syntax.is_compressed else pixel_array(dataset)
        return np.asarray(pixels).reshape(-1, dataset.Rows, dataset.Columns)


def each_frame(dataset: Dataset) -> Iterator[NDArray[Any]]:
    with decoding(dataset) as syntax:
        if not syntax.is_compressed:
            yield from iter_pixels(dataset)
            return
        layout = as_pixel_options(dataset)
        count = layout["number_of_frames"]
        offsets = layout.pop("extended_offsets", None)
        layout["number_of_frames"] = 1
        streams = generate_frames(
            dataset.PixelData, number_of_frames=count, extended_offsets=offsets
        )
        counted = (stream for _, stream in zip(range(count), streams, strict=True))
        for frame in run_ahead(lambda stream: decode(stream, syntax, layout), counted, AT_ONCE):
            if frame is None:
                raise ValueError("the stream is damaged")
            yield frame


@contextmanager
def decoding(dataset: Dataset) -> Iterator[uid.UID]:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        # Compressed pixels can claim any size.
        if (count := get_expected_length(dataset, "pixels")) > MOST_VOXELS:
            raise InputError(f"An object has {count:,} voxels; the limit is {MOST_VOXELS:,}.")
        yield syntax
    except Exception as error:
        if not shows_broken_bytes(error):
            raise
        raise InputError(
            f"The pixels of {text(dataset, 'SOPInstanceUID')} are damaged or cannot be decoded "
            f"({syntax.name}). Send it again, uncompressed."
        ) from error


def decompress(dataset: Dataset) -> None:
    """In place, for an image of grey values."""
    stored = f"<{'ui'[dataset.PixelRepresentation]}{dataset.BitsAllocated // 8}"
    pixels = pixels_of(dataset).astype(stored).tobytes()
    for keyword in ("PixelData", "ExtendedOffsetTable", "ExtendedOffsetTableLengths"):
        dataset.pop(keyword, None)
    dataset.add_new("PixelData", "OW" if dataset.BitsAllocated > 8 else "OB", pixels)
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian


def can_decode(syntax: uid.UID) -> bool:
    return get_decoder(syntax).is_available


def syntaxes_for(sop_class: str) -> list[uid.UID]:
    """Best first. Explicit VR keeps private types, but cannot hold long contours."""
    if sop_class == uid.RTStructureSetStorage:
        return [*UNCOMPRESSED[::-1], *RARE]
    return [*UNCOMPRESSED, *filter(can_decode, (*LOSSLESS, *RARE, *OTHERS))]


def by_series(headers: Iterable[Header]) -> list[list[Header]]:
    series: dict[str, list[Header]] = {}
    for header in headers:
        series.setdefault(text(header.dataset, "SeriesInstanceUID"), []).append(header)
    return list(series.values())


def items(dataset: Dataset, *keywords: str) -> list[Dataset]:
    """The items of nested sequences. A sequence with VR UN is in Implicit VR (PS3.5 6.2.2).

    pydicom sees to that itself only below 64 KiB.
    """
    keyword, *deeper = keywords
    element = dataset.get_item(keyword)
    if element is not None and element.VR == "UN" and isinstance(element.value, bytes):
        value = element.value
        dataset[element.tag] = RawDataElement(element.tag, "SQ", len(value), value, 0, True, True)
    found = list(dataset.get(keyword) or ())
    return [each for item in found for each in items(item, *deeper)] if deeper else found
