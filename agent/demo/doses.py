"""Doses, plans and treatment records, as a department exports them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid

from agent.dicom.write.header import item
from agent.dicom.write.synthetic import decimals, new_study
from pipelines.imaging.geometry import upright

METERSET = 200


def neck_dose(radius_mm: float = 25) -> sitk.Image:
    """70 Gy to a target in the left of the average head's throat, falling off around it."""
    z, y, x = np.ogrid[-120:111:3, -150:141:3, -150:151:3]
    beyond = np.maximum(
        np.sqrt((x - 18) ** 2 + (y + 20) ** 2 + ((z + 30) / 1.5) ** 2) - radius_mm, 0
    )
    return upright(
        (70 / (1 + (beyond / 24) ** 2)).astype(np.float32), (3, 3, 3), (-150, -150, -120)
    )


def course_on(structure_set: Dataset) -> Iterator[tuple[str, list[Dataset]]]:
    """50 Gy in 25 fractions, and a smaller boost that was stopped after 9 of its 10."""
    study = study_of(structure_set) | {"ApprovalStatus": "APPROVED"}
    day = date.fromisoformat(structure_set.StudyDate) + timedelta(weeks=1)
    for label, planned, given, radius_mm in (("Neck 50", 25, 25, 25), ("Boost 20", 10, 9, 20)):
        plan = rtplan((1, 2), planned, structure_set, RTPlanLabel=label, **study)
        dose = rtdose(neck_dose(radius_mm) * (planned / 35), plan)
        records = treatment_records(plan, range(1, given + 1), day)
        description = (
            f"the plan {label}, its dose, and the records of {given} of {planned} fractions"
        )
        yield description, [plan, dose, *records]
        day += timedelta(given)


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


def rtplan(
    beams: Iterable[int] = (1,),
    fractions: int | None = None,
    structure_set: Dataset | None = None,
    **attributes: Any,
) -> Dataset:
    """With `fractions`, it prescribes 2 Gy for each."""
    group = item(FractionGroupNumber=1, ReferencedBeamSequence=beams_of(beams))
    own: dict[str, Any] = {"RTPlanLabel": "Neck 70", "FractionGroupSequence": [group]}
    if fractions:
        group.NumberOfFractionsPlanned = fractions
        for beam in group.ReferencedBeamSequence:
            beam.BeamMeterset = METERSET
        target = item(DoseReferenceType="TARGET", TargetPrescriptionDose=2 * fractions)
        own["DoseReferenceSequence"] = [target]
    if structure_set:
        own["ReferencedStructureSetSequence"] = [reference_to(structure_set)]
    return new_object(uid.RTPlanStorage, "RTPLAN", own | attributes)


def reference_to(dataset: Dataset) -> Dataset:
    return item(
        ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=dataset.SOPInstanceUID
    )


def treatment_records(plan: Dataset, fractions: Iterable[int], first_day: date) -> list[Dataset]:
    """One series, with a record of all the plan's beams for each fraction, a day apart."""
    records, series_uid = [], uid.generate_uid()
    for fraction in fractions:
        beams = [
            item(
                ReferencedBeamNumber=beam.ReferencedBeamNumber,
                CurrentFractionNumber=fraction,
                TreatmentDeliveryType="TREATMENT",
                TreatmentTerminationStatus="NORMAL",
                SpecifiedPrimaryMeterset=METERSET,
                DeliveredPrimaryMeterset=METERSET,
            )
            for beam in plan.FractionGroupSequence[0].ReferencedBeamSequence
        ]
        own = {
            "SeriesInstanceUID": series_uid,
            "ReferencedRTPlanSequence": [reference_to(plan)],
            "TreatmentDate": f"{first_day + timedelta(fraction - 1):%Y%m%d}",
            "TreatmentSessionBeamSequence": beams,
        }
        kind = uid.RTBeamsTreatmentRecordStorage
        records.append(new_object(kind, "RTRECORD", study_of(plan) | own))
    return records


def rtdose(gy: sitk.Image, plan: Dataset, beam: int | None = None, **attributes: Any) -> Dataset:
    """The dose of the whole plan, or of one of its beams."""
    link = reference_to(plan)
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
