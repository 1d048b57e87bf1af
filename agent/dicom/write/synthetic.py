"""Turn an image into a DICOM series, for phantoms, warming up and the demo."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid

from agent.dicom.write.header import item

CLASSES = {
    "CT": uid.CTImageStorage,
    "MR": uid.MRImageStorage,
    "PT": uid.PositronEmissionTomographyImageStorage,
}


def new_study(patient_id: str, day: date | None = None, **attributes: Any) -> dict[str, Any]:
    """The attributes that all series of one visit share."""
    return {
        "SpecificCharacterSet": "ISO_IR 192",
        "PatientID": patient_id,
        "PatientName": f"Generated^{patient_id}",
        "PatientBirthDate": "19600101",
        "PatientSex": "O",
        "StudyInstanceUID": uid.generate_uid(),
        "StudyDate": f"{day or date.today():%Y%m%d}",
        "StudyTime": "090000",
        "FrameOfReferenceUID": uid.generate_uid(),
        "Manufacturer": "Stand-in",
        **attributes,
    }


def decimals(values: Iterable[float]) -> list[str]:
    return [f"{value:.6f}" for value in values]


def slices_of(image: sitk.Image, modality: str = "CT", **attributes: Any) -> list[Dataset]:
    across, down, _ = np.reshape(image.GetDirection(), (3, 3)).T
    shared = {
        "SOPClassUID": CLASSES[modality],
        "Modality": modality,
        "SeriesInstanceUID": uid.generate_uid(),
        "SeriesNumber": 1,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ImageOrientationPatient": decimals([*across, *down]),
        "PixelSpacing": decimals(image.GetSpacing()[1::-1]),
        "SliceThickness": f"{image.GetSpacing()[2]:.3f}",
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
    }
    slices = []
    for index, plane in enumerate(sitk.GetArrayViewFromImage(image)):
        position = decimals(image.TransformIndexToPhysicalPoint((0, 0, index)))
        own = {"InstanceNumber": index + 1, "ImagePositionPatient": position}
        dataset = item(**shared | own | attributes)
        dataset.file_meta = FileMetaDataset()
        dataset.set_pixel_data(np.round(plane).astype("<i2"), "MONOCHROME2", 16)
        slices.append(dataset)
    return slices
