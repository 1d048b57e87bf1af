"""Write a registration as a Spatial and a Deformable Spatial Registration (PS3.3 C.20).

Both lie in the frame of reference of the scan that was drawn on. The standard's two point in
opposite directions: the matrix leads from the other scan to this one, and the grid from this one to
the other.
"""

from __future__ import annotations

import highdicom
import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.valuerep import format_number_as_ds

from agent import NAME
from agent.dicom.files import text
from agent.dicom.frames import Frame
from agent.dicom.images.stacks import Stack
from agent.dicom.write.encode import as_file
from agent.dicom.write.header import Origin, item, new_object, reference, tidy
from pipelines.contract import Registration
from pipelines.imaging.geometry import Floats

RIGID_SERIES_NUMBER = 9004
DEFORMABLE_SERIES_NUMBER = 9005
IDENTITY, BY_CONTENT = codes.DCM.FrameOfReferenceIdentity, codes.DCM.ImageContentBasedAlignment


def encode_registration(
    found: Registration, fixed: Stack, moving: Stack, origin: Origin
) -> tuple[bytes, bytes]:
    """The rigid object's file, and the deformable one's. `fixed` is the scan that was drawn on."""
    rigid = new_registration(uid.SpatialRegistrationStorage, fixed, moving, origin)
    rigid.RegistrationSequence = [
        matrix_item(fixed, np.eye(4), IDENTITY),
        matrix_item(moving, np.linalg.inv(found.rigid), BY_CONTENT),
    ]
    warp = new_registration(uid.DeformableSpatialRegistrationStorage, fixed, moving, origin)
    warp.DeformableRegistrationSequence = [
        source_item(moving, BY_CONTENT, DeformableRegistrationGridSequence=[grid(found.shifts)]),
        source_item(fixed, IDENTITY),
    ]
    return as_file(rigid, fixed.headers[0]), as_file(warp, fixed.headers[0])


def new_registration(kind: uid.UID, fixed: Stack, moving: Stack, origin: Origin) -> Dataset:
    source = tidy(fixed.headers[0].dataset)
    is_rigid = kind == uid.SpatialRegistrationStorage
    description = f"{origin.label} {'rigid' if is_rigid else 'deformable'}, automatic, unapproved"
    dataset = highdicom.SOPClass(
        study_instance_uid=source.StudyInstanceUID,
        sop_class_uid=kind,
        modality="REG",
        **new_object(origin, RIGID_SERIES_NUMBER if is_rigid else DEFORMABLE_SERIES_NUMBER),
    )
    dataset.copy_patient_and_study_information(source)
    dataset.update(
        item(
            FrameOfReferenceUID=source.FrameOfReferenceUID,
            PositionReferenceIndicator=source.PositionReferenceIndicator,
            Laterality="",
            ContentDate=dataset.SeriesDate,
            ContentTime=dataset.SeriesTime,
            ContentLabel=NAME.upper(),
            ContentDescription=description,
            SeriesDescription=description,
            ContentCreatorName="",
            ReferencedSeriesSequence=[series_item(fixed)],
        )
    )
    if (study := attribute(moving, "StudyInstanceUID")) == source.StudyInstanceUID:
        dataset.ReferencedSeriesSequence.append(series_item(moving))
    else:
        other = item(StudyInstanceUID=study, ReferencedSeriesSequence=[series_item(moving)])
        dataset.StudiesContainingOtherReferencedInstancesSequence = [other]
    return dataset


def attribute(stack: Stack, keyword: str) -> str:
    return text(stack.headers[0].dataset, keyword)


def images_of(stack: Stack) -> list[Dataset]:
    return [item(**reference(Frame(header), whole=True)) for header in stack.headers]


def series_item(stack: Stack) -> Dataset:
    series = attribute(stack, "SeriesInstanceUID")
    return item(SeriesInstanceUID=series, ReferencedInstanceSequence=images_of(stack))


def coded(code: Code) -> list[Dataset]:
    scheme = code.scheme_designator
    return [item(CodeValue=code.value, CodingSchemeDesignator=scheme, CodeMeaning=code.meaning)]


def decimals(values: Floats) -> list[str]:
    return [format_number_as_ds(round(value, 10) + 0.0) for value in np.ravel(values).tolist()]


def matrix_item(stack: Stack, matrix: Floats, way: Code) -> Dataset:
    step = item(
        FrameOfReferenceTransformationMatrixType="RIGID",
        FrameOfReferenceTransformationMatrix=decimals(matrix),
    )
    return item(
        FrameOfReferenceUID=attribute(stack, "FrameOfReferenceUID"),
        ReferencedImageSequence=images_of(stack),
        MatrixRegistrationSequence=[
            item(RegistrationTypeCodeSequence=coded(way), MatrixSequence=[step])
        ],
    )


def source_item(stack: Stack, way: Code, **more: object) -> Dataset:
    return item(
        SourceFrameOfReferenceUID=attribute(stack, "FrameOfReferenceUID"),
        ReferencedImageSequence=images_of(stack),
        RegistrationTypeCodeSequence=coded(way),
        **more,
    )


def grid(shifts: sitk.Image) -> Dataset:
    """The vectors hold the rigid part too, since some readers pass over the optional matrices."""
    return item(
        ImagePositionPatient=decimals(np.array(shifts.GetOrigin())),
        ImageOrientationPatient=decimals(np.reshape(shifts.GetDirection(), (3, 3)).T[:2]),
        GridDimensions=list(shifts.GetSize()),
        GridResolution=list(shifts.GetSpacing()),
        VectorGridData=sitk.GetArrayViewFromImage(shifts).astype("<f4").tobytes(),
    )
