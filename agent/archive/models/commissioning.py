"""Commissioning reports, as they are kept and read back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Self

from pydantic import model_validator
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.tables import Commissioning, Instance, Patient, ReportCase, ReportPicture
from agent.archive.tables.commissioning_types import CaseFigures, Method
from agent.common.record import Record
from pipelines.contract import InputError


class ReportScope(Record):
    """What a report is to cover: by default, the active models on every patient.

    `since` and `until` are the scans' dates as DICOM writes them. Both days are included.
    """

    models: tuple[str, ...] = ()
    patient_ids: tuple[str, ...] = ()
    since: str = ""
    until: str = ""

    @model_validator(mode="after")
    def has_days_in_order(self) -> Self:
        if self.until and self.until < self.since:
            raise InputError("The first day is after the last.")
        return self

    def covers(self, day: str) -> bool:
        return self.since <= day and (not self.until or "" < day <= self.until)


@dataclass
class Case:
    """`pictures` are by structure and model. One from the archive has a key, and a scan's file."""

    pseudonym: str
    figures: CaseFigures
    patient_id: str = ""
    patient_key: str | None = None
    file_id: int | None = None
    pictures: dict[tuple[str, str], str] = field(default_factory=dict)


@dataclass
class CommissioningReport:
    made_at: float
    actor: str
    method: Method
    cases: list[Case]
    number: int | None = None

    @property
    def patient_keys(self) -> list[str]:
        return sorted({case.patient_key for case in self.cases if case.patient_key})


def keep(db: Session, report: CommissioningReport) -> int:
    """Erasure cannot find a folder's patient, so neither their ID nor their pictures are kept."""
    row = Commissioning(made_at=report.made_at, actor=report.actor, method=report.method)
    db.add(row)
    db.flush()
    for case in report.cases:
        if case.patient_key and not db.get(Patient, case.patient_key):
            continue  # erased meanwhile
        kept = ReportCase(
            report_id=row.id,
            figures=case.figures,
            patient_key=case.patient_key,
            pseudonym=case.pseudonym,
        )
        db.add(kept)
        db.flush()
        if case.file_id and db.get(Instance, case.file_id):
            for (structure, model), jpeg in case.pictures.items():
                db.add(
                    ReportPicture(
                        structure=structure,
                        model=model,
                        jpeg=jpeg,
                        case_id=kept.id,
                        file_id=case.file_id,
                    )
                )
    models = [each.version for each in report.method.models]
    audit.record(db, audit.REPORT_MADE, report.actor, report=row.id, models=models)
    return row.id


def newest_first(db: Session) -> list[Commissioning]:
    return list(db.scalars(select(Commissioning).order_by(Commissioning.id.desc())))


def sizes(db: Session) -> dict[int, int]:
    """Each report's number of cases."""
    query = select(ReportCase.report_id, func.count()).group_by(ReportCase.report_id)
    return dict(db.execute(query).all())


def read(db: Session, row: Commissioning, with_pictures: bool = True) -> CommissioningReport:
    query = select(ReportCase, Patient.patient_id).outerjoin(Patient).order_by(ReportCase.id)
    cases = {
        each.id: Case(each.pseudonym, each.figures, patient_id or "", each.patient_key)
        for each, patient_id in db.execute(query.where(ReportCase.report_id == row.id))
    }
    pictures = select(ReportPicture).join(ReportCase).where(ReportCase.report_id == row.id)
    if with_pictures:
        for each in db.scalars(pictures):
            cases[each.case_id].pictures[each.structure, each.model] = each.jpeg
    return CommissioningReport(row.made_at, row.actor, row.method, list(cases.values()), row.id)
