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

from agent.dicom.frames import Frame, plane_of
from agent.dicom.images.stacks import Stack
from agent.dicom.write.findings_text import LONG_TEXT, SHORT_TEXT, fitted, remarks_on
from agent.dicom.write.header import Origin, Region, item, new_object, reference, tidy
from agent.dicom.write.seg_frames import set_frames

SERIES_NUMBER = 9002


def build_seg(regions: Sequence[Region], stack: Stack, origin: Origin) -> Dataset:
    segments = [stack.sections_of(region.mask) for region in regions]
    indices = {section.index for sections in segments for section in sections}
    used = [stack.frames[index] for index in sorted(indices)]
    seg = skeleton(regions, stack, used[0], origin)
    set_frames(seg, segments, stack)
    sources = {frame.header: frame for frame in used}.values()
    seg.SourceImageSequence = [item(**reference(frame, whole=True)) for frame in sources]
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = list(seg.SourceImageSequence)
    if remarks := remarks_on(origin):
        seg.ImageComments = fitted(remarks, LONG_TEXT)
    return seg


def source_for(stack: Stack, frame: Frame) -> Dataset:
    """A frame's header for highdicom, which wants its geometry present and readable."""
    source, first = tidy(frame.header.dataset), stack.frames[0]
    if not first.number:
        spacing = float(stack.step @ stack.first.axes[2])
        source.ImagePositionPatient = frame.values("ImagePositionPatient")
        source.ImageOrientationPatient = first.values("ImageOrientationPatient")
        source.PixelSpacing = first.values("PixelSpacing")
        source.SliceThickness = source.SpacingBetweenSlices = format_number_as_ds(spacing)
    return source


def skeleton(regions: Sequence[Region], stack: Stack, frame: Frame, origin: Origin) -> Dataset:
    """All that does not depend on the masks. Its one frame is a stand-in."""
    source, first = source_for(stack, frame), stack.frames[0]
    orientation = first.values("ImageOrientationPatient")
    spacing = float(stack.step @ stack.first.axes[2])
    placement: dict[str, Any] = {}
    if first.number:
        placement["plane_orientation"] = highdicom.PlaneOrientationSequence("PATIENT", orientation)
        placement["plane_positions"] = [
            highdicom.PlanePositionSequence("PATIENT", plane_of(frame).position.tolist())
        ]

    def measures() -> highdicom.PixelMeasuresSequence:
        return highdicom.PixelMeasuresSequence(
            first.values("PixelSpacing"), slice_thickness=spacing, spacing_between_slices=spacing
        )

    seg = Segmentation(
        source_images=[source],
        pixel_array=np.ones((1, *stack.first.size[::-1]), np.uint8),
        segmentation_type="BINARY",
        segment_descriptions=[describe(n, region, origin) for n, region in enumerate(regions, 1)],
        pixel_measures=measures(),
        content_qualification="RESEARCH",
        content_label="AUTOMATIC",
        content_description=origin.description,
        specific_character_set=None,
        **placement,
        **new_object(origin, SERIES_NUMBER),
    )
    # From a single position, highdicom may have worked out a spacing of its own.
    shared = seg.SharedFunctionalGroupsSequence[0]
    shared.PixelMeasuresSequence = measures()
    return seg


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
        side = highdicom.sr.CodedConcept.from_code(region.side)
        property_type = description.SegmentedPropertyTypeCodeSequence[0]
        property_type.SegmentedPropertyTypeModifierCodeSequence = [side]
    return description
