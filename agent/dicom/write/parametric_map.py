"""Write a pipeline's map as a Parametric Map (PS3.3 A.75)."""

from __future__ import annotations

import highdicom
import numpy as np
import SimpleITK as sitk
from highdicom.pm import ParametricMap, RealWorldValueMapping
from pydicom.sr.coding import Code

from agent.dicom.images.stacks import Stack
from agent.dicom.write.encode import as_file
from agent.dicom.write.header import Origin, new_object
from agent.dicom.write.reg import images_of, series_item
from agent.dicom.write.seg import source_for
from pipelines.contract import Map
from pipelines.imaging.geometry import index_to_patient

SERIES_NUMBERS = (9006, 9007, 9008, 9009)
HIGHEST = 65535  # more viewers show 16 bits than show floats


def encode_map(drawn: Map, number: int, stack: Stack, origin: Origin) -> bytes:
    """Each is a series of its own, since each has its own window."""
    values = sitk.GetArrayViewFromImage(drawn.image).astype(float)
    low = float(values.min())
    slope = float(np.ptp(values)) / HIGHEST or 1.0
    stored = np.rint((values - low) / slope).astype(np.uint16)
    width = max(float(np.quantile(stored, 0.99)), 2)
    source = source_for(stack, stack.frames[0])
    affine = index_to_patient(drawn.image)
    description = f"{origin.label} {drawn.name}, {drawn.unit}"
    unit = Code(drawn.unit, "UCUM", drawn.unit)
    series = SERIES_NUMBERS[min(number, len(SERIES_NUMBERS)) - 1]
    dataset = ParametricMap(
        source_images=[source],
        pixel_array=highdicom.Volume(
            stored, affine[:, [2, 1, 0, 3]], "PATIENT", source.FrameOfReferenceUID
        ),
        contains_recognizable_visual_features=True,
        real_world_value_mappings=[
            RealWorldValueMapping(drawn.name, drawn.name, unit, (0, HIGHEST), slope, low)
        ],
        voi_lut_transformations=[highdicom.VOILUTTransformation(width / 2, width)],
        content_description=description,
        specific_character_set=None,
        **new_object(origin, series),
    )
    dataset["PixelData"].VR = "OW"
    dataset.SeriesDescription = description
    dataset.Laterality = ""
    dataset.SourceImageSequence = images_of(stack)
    dataset.ReferencedSeriesSequence = [series_item(stack)]
    return as_file(dataset, stack.headers[0])
