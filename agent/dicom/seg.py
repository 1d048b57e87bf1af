"""Write a binary DICOM Segmentation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import highdicom
import numpy as np
from highdicom.color import CIELabColor
from highdicom.seg import Segmentation, SegmentDescription
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.valuerep import format_number_as_ds

from agent.dicom.frames import plane_of
from agent.dicom.remarks import LONG_TEXT, SHORT_TEXT, fitted, remarks_on
from agent.dicom.result_header import Origin, Region, new_object, tidy
from agent.dicom.spacing import borders_of
from agent.dicom.split_series import heights
from agent.dicom.stacks import Stack

SERIES_NUMBER = 9002


def build_seg(regions: Sequence[Region], stack: Stack, origin: Origin) -> Dataset:
    arrays = [stack.slices_of(region.mask) for region in regions]
    used = np.flatnonzero(np.any([array.max((1, 2)) for array in arrays], 0))
    frames = [stack.frames[index] for index in used]
    sources = [tidy(header.dataset) for header in dict.fromkeys(f.header for f in frames)]
    first = stack.frames[0]
    orientation = first.values("ImageOrientationPatient")
    spacing = float(stack.step @ stack.first.axes[2])
    placement: dict[str, Any] = {}
    if first.number:
        placement["plane_orientation"] = highdicom.PlaneOrientationSequence("PATIENT", orientation)
        placement["plane_positions"] = [
            highdicom.PlanePositionSequence("PATIENT", plane_of(frame).position.tolist())
            for frame in frames
        ]
    else:
        # highdicom wants these present, readable, and equal to the last digit.
        for source, frame in zip(sources, frames, strict=True):
            source.ImagePositionPatient = frame.values("ImagePositionPatient")
            source.ImageOrientationPatient = orientation
            source.PixelSpacing = first.values("PixelSpacing")
            source.SliceThickness = source.SpacingBetweenSlices = format_number_as_ds(spacing)
    seg = Segmentation(
        source_images=sources,
        pixel_array=np.moveaxis(np.stack([array[used] for array in arrays]), 0, -1),
        segmentation_type="BINARY",
        segment_descriptions=[describe(*each, origin) for each in enumerate(regions, 1)],
        pixel_measures=highdicom.PixelMeasuresSequence(
            first.values("PixelSpacing"), spacing, spacing
        ),
        content_qualification="RESEARCH",
        content_label="AUTOMATIC",
        content_description=origin.description,
        specific_character_set=None,
        **placement,
        **new_object(origin, SERIES_NUMBER),
    )
    if stack.lattice:
        state_thicknesses(seg, stack)
    if remarks := remarks_on(origin):
        seg.ImageComments = fitted(remarks, LONG_TEXT)
    return seg


def state_thicknesses(seg: Dataset, stack: Stack) -> None:
    """Unevenly spaced frames have no common spacing, and each is as thick as its slab."""
    along, shared = heights(stack.frames), seg.SharedFunctionalGroupsSequence[0]
    pixel_mm, slabs = shared.PixelMeasuresSequence[0].PixelSpacing, np.diff(borders_of(along))
    del shared.PixelMeasuresSequence
    seg.pop("DimensionOrganizationType", None)
    for groups in seg.PerFrameFunctionalGroupsSequence:
        position = np.array(groups.PlanePositionSequence[0].ImagePositionPatient, float)
        slab = slabs[np.abs(along - position @ stack.first.axes[2]).argmin()]
        groups.PixelMeasuresSequence = highdicom.PixelMeasuresSequence(pixel_mm, round(slab, 4))


def describe(number: int, region: Region, origin: Origin) -> SegmentDescription:
    description = SegmentDescription(
        segment_number=number,
        segment_label=region.label,
        segmented_property_category=(
            codes.SCT.MorphologicallyAbnormalStructure
            if region.is_tumour
            else codes.SCT.AnatomicalStructure
        ),
        segmented_property_type=region.code,
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            origin.algorithm, codes.DCM.ArtificialIntelligence, origin.algorithm_version[:64]
        ),
        tracking_id=region.name,
        tracking_uid=region.tracking_uid,
        display_color=CIELabColor.from_rgb(*region.colour),
    )
    if remarks := remarks_on(origin, region):
        description.SegmentDescription = fitted(remarks, SHORT_TEXT)
    if region.side:
        description.SegmentedPropertyTypeCodeSequence[
            0
        ].SegmentedPropertyTypeModifierCodeSequence = [
            highdicom.sr.CodedConcept.from_code(region.side)
        ]
    return description
