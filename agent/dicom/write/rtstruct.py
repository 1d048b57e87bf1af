"""Write an RT Structure Set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import highdicom
import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.uid import RTStructureSetStorage

from agent import NOTICE
from agent.common.limits import LONGEST_LABEL
from agent.dicom.files import text
from agent.dicom.frames import plane_of
from agent.dicom.images.stacks import Stack
from agent.dicom.write.findings_text import SHORT_TEXT, fitted, remarks_on
from agent.dicom.write.header import Origin, Region, item, new_object, reference, tidy
from agent.dicom.write.raw_elements import Value, packed, sequence
from agent.dicom.write.smoothing import smooth_outlines

SERIES_NUMBER = 9001
STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


def build_rtstruct(
    regions: Sequence[Region], stack: Stack, origin: Origin, keyholes: bool = False
) -> Dataset:
    """It must be saved as Implicit VR, the only encoding in which a long contour fits."""
    source = tidy(stack.headers[0].dataset)
    frame_uid = source.FrameOfReferenceUID
    rtstruct = highdicom.SOPClass(
        study_instance_uid=source.StudyInstanceUID,
        sop_class_uid=RTStructureSetStorage,
        modality="RTSTRUCT",
        **new_object(origin, SERIES_NUMBER),
    )
    rtstruct.copy_patient_and_study_information(source)
    made_by = f"Made by {origin.algorithm} {origin.algorithm_version}. {NOTICE}"
    if origin.replaces:
        made_by += f" Replaces structure set {origin.replaces}."
        rtstruct.PredecessorStructureSetSequence = [
            item(
                ReferencedSOPClassUID=RTStructureSetStorage,
                ReferencedSOPInstanceUID=origin.replaces,
            )
        ]
    made_by = fitted([made_by], SHORT_TEXT // 2)
    remarks = fitted(remarks_on(origin), SHORT_TEXT - len(made_by) - 1)
    numbered = list(enumerate(regions, 1))
    rtstruct.update(
        item(
            OperatorsName="",
            FrameOfReferenceUID=frame_uid,
            PositionReferenceIndicator=source.PositionReferenceIndicator,
            StructureSetLabel=origin.label[:16],
            StructureSetName=origin.description,
            StructureSetDescription=f"{remarks} {made_by}".strip(),
            StructureSetDate=rtstruct.SeriesDate,
            StructureSetTime=rtstruct.SeriesTime,
            ApprovalStatus="UNAPPROVED",
            StructureSetROISequence=[roi(n, region, frame_uid, origin) for n, region in numbered],
            RTROIObservationsSequence=[observation(n, region) for n, region in numbered],
        )
    )
    links = [packed(implicit=True, **reference(frame)) for frame in stack.frames]
    drawn = [roi_contour(n, region, stack, links, keyholes) for n, region in numbered]
    for keyword, items in (
        ("ReferencedFrameOfReferenceSequence", [frame_of_reference(source, links)]),
        ("ROIContourSequence", drawn),
    ):
        rtstruct[keyword] = sequence(keyword, items, implicit=True)
    return rtstruct


def frame_of_reference(source: Dataset, links: Sequence[bytes]) -> bytes:
    series = packed(
        implicit=True,
        SeriesInstanceUID=text(source, "SeriesInstanceUID"),
        ContourImageSequence=links,
    )
    study = packed(
        implicit=True,
        ReferencedSOPClassUID=STUDY_CLASS,
        ReferencedSOPInstanceUID=text(source, "StudyInstanceUID"),
        RTReferencedSeriesSequence=[series],
    )
    return packed(
        implicit=True,
        FrameOfReferenceUID=text(source, "FrameOfReferenceUID"),
        RTReferencedStudySequence=[study],
    )


def roi(number: int, region: Region, frame_uid: str, origin: Origin) -> Dataset:
    """An empty ROI does not name the node as its maker: what comes back in it is a clinician's."""
    made = {"ROIGenerationAlgorithm": "MANUAL"}
    if region.cm3:
        made_by = f"{origin.algorithm} {origin.algorithm_version}"
        remarks = remarks_on(origin, region)
        if region.earlier_name:
            remarks.insert(0, f"Carried from '{region.earlier_name}'.")
        made["ROIDescription"] = fitted([*remarks, made_by], SHORT_TEXT)
        made["ROIGenerationAlgorithm"] = "AUTOMATIC"
        if region.source:
            made["ROIGenerationDescription"] = fitted([region.source], SHORT_TEXT)[:LONGEST_LABEL]
    elif causes := [each.text for each in origin.findings if region.name in each.structures]:
        made["ROIDescription"] = fitted(causes, SHORT_TEXT)
    return item(
        ROINumber=number,
        ReferencedFrameOfReferenceUID=frame_uid,
        ROIName=region.label,
        ROIVolume=f"{region.cm3:.3f}",
        **made,
    )


def roi_contour(
    number: int, region: Region, stack: Stack, links: Sequence[bytes], keyholes: bool
) -> bytes:
    """A ContourSequence may be absent, but not empty."""
    attributes: dict[str, Value] = {
        "ReferencedROINumber": str(number),
        "ROIDisplayColor": "\\".join(map(str, region.colour)),
    }
    if outlines := list(contours(region.mask, stack, links, keyholes)):
        attributes["ContourSequence"] = outlines
    return packed(implicit=True, **attributes)


def observation(number: int, region: Region) -> Dataset:
    return item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIInterpretedType=region.role,
        ROIInterpreter="",
    )


def contours(
    mask: sitk.Image, stack: Stack, links: Sequence[bytes], keyholes: bool
) -> Iterator[bytes]:
    """Four decimals stay within the 16 bytes that a number may have."""
    sections = stack.sections_of(mask)
    outlines = smooth_outlines([section.pixels for section in sections], keyholes)
    for section, rings in zip(sections, outlines, strict=True):
        plane = plane_of(stack.frames[section.index])
        rows, columns = section.window
        for ring in rings:
            points = plane.to_patient(ring + np.array([columns.start, rows.start]))
            yield packed(
                implicit=True,
                ContourImageSequence=[links[section.index]],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=str(len(points)),
                ContourData="\\".join(["%.4f"] * points.size) % tuple(points.ravel().tolist()),
            )
