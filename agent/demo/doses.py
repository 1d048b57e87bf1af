"""Doses and plans, as a planning system exports them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid

from agent.dicom.write.header import item
from agent.dicom.write.synthetic import decimals, new_study
from pipelines.imaging.geometry import upright


def neck_dose() -> sitk.Image:
    """70 Gy to a target in the left of the average head's throat, falling off around it."""
    z, y, x = np.ogrid[-120:111:3, -150:141:3, -150:151:3]
    beyond = np.maximum(np.sqrt((x - 18) ** 2 + (y + 20) ** 2 + ((z + 30) / 1.5) ** 2) - 25, 0)
    return upright(
        (70 / (1 + (beyond / 24) ** 2)).astype(np.float32), (3, 3, 3), (-150, -150, -120)
    )


def study_of(dataset: Dataset) -> dict[str, Any]:
    """The patient, study and frame of reference of an image or a result."""
    return {keyword: dataset.get(keyword) for keyword in new_study("") if keyword in dataset} | {
        "Manufacturer": "Stand-in"
    }


def new_object(kind: str, modality: str, attributes: dict[str, Any]) -> Dataset:
    own = {"SOPInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    dataset = item(SOPClassUID=kind, Modality=modality, **own | attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def beams_of(numbers: Iterable[int]) -> list[Dataset]:
    return [item(ReferencedBeamNumber=number) for number in numbers]


def rtplan(beams: Iterable[int] = (1,), **attributes: Any) -> Dataset:
    group = item(FractionGroupNumber=1, ReferencedBeamSequence=beams_of(beams))
    own = {"RTPlanLabel": "Neck 70", "FractionGroupSequence": [group]}
    return new_object(uid.RTPlanStorage, "RTPLAN", own | attributes)


def rtdose(gy: sitk.Image, plan: Dataset, beam: int | None = None, **attributes: Any) -> Dataset:
    """The dose of the whole plan, or of one of its beams."""
    link = item(
        ReferencedSOPClassUID=plan.SOPClassUID, ReferencedSOPInstanceUID=plan.SOPInstanceUID
    )
    if beam:
        group = item(ReferencedFractionGroupNumber=1, ReferencedBeamSequence=beams_of([beam]))
        link.ReferencedFractionGroupSequence = [group]
    across, down, _ = np.reshape(gy.GetDirection(), (3, 3)).T
    own = {
        "DoseUnits": "GY",
        "DoseType": "PHYSICAL",
        "DoseSummationType": "BEAM" if beam else "PLAN",
        "ReferencedRTPlanSequence": [link],
        "ImagePositionPatient": decimals(gy.GetOrigin()),
        "ImageOrientationPatient": decimals([*across, *down]),
        "PixelSpacing": decimals(gy.GetSpacing()[1::-1]),
        "FrameIncrementPointer": 0x3004000C,
        "GridFrameOffsetVector": decimals(np.arange(gy.GetDepth()) * gy.GetSpacing()[2]),
        "DoseGridScaling": "0.002",
    }
    dataset = new_object(uid.RTDoseStorage, "RTDOSE", study_of(plan) | own | attributes)
    stored = np.round(sitk.GetArrayViewFromImage(gy) * 500).astype("<u2")
    dataset.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
    return dataset
