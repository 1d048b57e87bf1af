"""A patient's plans, doses, treatment records and registrations, as the index has them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from pydantic import TypeAdapter

from agent.archive.clinical.copies import latest_copies
from agent.archive.clinical.record import PatientRecord
from agent.archive.tables import RtObject
from agent.dicom import reg
from agent.dicom.dose.attributes import DOSE, PLAN, RECORD
from agent.dicom.dose.rtdose import DoseFile, read_dose
from agent.dicom.dose.rtplan import RTPlan, read_plan
from agent.dicom.dose.summation import Assembly, assemble
from agent.dicom.dose.treatment_records import TreatmentRecord, read_record
from agent.dicom.files import Header

MODALITIES = (PLAN, DOSE, RECORD, reg.MODALITY)
PLAN_JSON, DOSE_JSON = TypeAdapter(RTPlan), TypeAdapter(DoseFile)
RECORD_JSON, REG_JSON = TypeAdapter(TreatmentRecord), TypeAdapter(reg.FrameMatrices)


def content_of(header: Header, modality: str) -> dict[str, Any]:
    """What the index keeps of one."""
    if modality == PLAN:
        return dict(PLAN_JSON.dump_python(read_plan(header), mode="json"))
    if modality == DOSE:
        return dict(DOSE_JSON.dump_python(read_dose(header), mode="json"))
    if modality == RECORD:
        return dict(RECORD_JSON.dump_python(read_record(header), mode="json"))
    return dict(REG_JSON.dump_python(reg.read_registration(header), mode="json"))


class RtObjects:
    """Of each readable object, the copy that counts. They are in order of arrival."""

    def __init__(self, record: PatientRecord) -> None:
        self.record = record
        self.latest = latest_copies(record.rt_objects)

    def taken(self, modality: str, store: str) -> list[RtObject]:
        return [
            each
            for each in self.record.rt_objects
            if self.latest[each.uid] is each and not each.fault
            if each.series.modality == modality and self.record.rules_that_store(each.series, store)
        ]

    @cached_property
    def plans(self) -> dict[RTPlan, RtObject]:
        return {PLAN_JSON.validate_python(row.content): row for row in self.taken(PLAN, "dose")}

    @cached_property
    def dose_files(self) -> dict[DoseFile, RtObject]:
        return {DOSE_JSON.validate_python(row.content): row for row in self.taken(DOSE, "dose")}

    @cached_property
    def treatment_records(self) -> dict[TreatmentRecord, RtObject]:
        return {RECORD_JSON.validate_python(row.content): row for row in self.taken(RECORD, "dose")}

    @cached_property
    def registrations(self) -> list[tuple[reg.FrameMatrices, RtObject]]:
        rows = self.taken(reg.MODALITY, "registration")
        return [(REG_JSON.validate_python(row.content), row) for row in rows]

    @cached_property
    def assembly(self) -> Assembly:
        return assemble(self.dose_files, list(self.plans))

    @cached_property
    def treatment_plans(self) -> list[RTPlan]:
        return [plan for plan in self.plans if plan.is_treatment]
