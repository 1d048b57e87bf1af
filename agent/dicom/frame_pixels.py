"""The values of one frame, without reading the others that its file may hold."""

from __future__ import annotations

from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom.dataelem import RawDataElement
from pydicom.encaps import get_frame
from pydicom.pixels import as_pixel_options, get_decoder
from pydicom.uid import RLELossless

from agent.dicom.decoder import decode
from agent.dicom.files import Header, decoding, pixels_of
from agent.dicom.frames import Frame
from pipelines.imaging.geometry import Floats


def values_of(frame: Frame) -> Floats:
    """Real-world values, by the frame's own rescale slope and intercept."""
    header = frame.header
    slope, intercept = frame.rescale()
    stored = frame_in(header, frame.number - 1) if frame.number else pixels_of(header.dataset)[0]
    return np.asarray(stored.astype(np.float32) * slope + intercept)


def frame_in(header: Header, index: int) -> NDArray[Any]:
    with decoding(header.dataset) as syntax, pixel_data_of(header) as file:
        layout = as_pixel_options(header.dataset, pixel_keyword="PixelData", pixel_vr="OW")
        if not syntax.is_compressed:
            return np.asarray(get_decoder(syntax).as_array(file, index=index, **layout)[0])
        count = layout["number_of_frames"]
        offsets = layout.pop("extended_offsets", None)
        stream = get_frame(file, index, extended_offsets=offsets, number_of_frames=count)
        if (plane := decode(stream, syntax, layout | {"number_of_frames": 1})) is None:
            raise ValueError("the stream is damaged")
        return plane


def pixel_data_of(header: Header) -> BinaryIO:
    """A stream at the start of PixelData. A deflated file allows no seeking, and is read whole."""
    dataset = header.dataset
    element = dataset.get_item("PixelData", keep_deferred=True)
    if not isinstance(element, RawDataElement) or dataset.file_meta.TransferSyntaxUID.is_deflated:
        return BytesIO(dataset.PixelData)
    file = header.path.open("rb")
    file.seek(element.value_tell)
    return file


def start_decoder() -> None:
    """Ahead of the first compressed frame, as that takes longer than a picture may."""
    decode(b"", RLELossless, {})
