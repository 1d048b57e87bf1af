"""Commissioning reports, as they are kept and read back."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Self

from pydantic import model_validator
from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.states import Status
from agent.archive.tables import (
    Commissioning,
    Instance,
    Patient,
    ReportCase,
    ReportPicture,
    Series,
)
from agent.archive.tables.commissioning_types import CaseFigures, Method
from agent.common.record import Record
from pipelines.contract import InputError

MOST_IDS_TOLD = 10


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

    def require_patients_among(self, known: Collection[str]) -> None:
        """A report on fewer patients than were asked for would pass for the whole."""
        unknown = [each for each in dict.fromkeys(self.patient_ids) if each not in known]
        sentences = [
            f"There are no files of the patient {each}. {hint_for(each, known)}".strip()
            for each in unknown[:MOST_IDS_TOLD]
        ]
        if len(unknown) > MOST_IDS_TOLD:
            sentences.append(f"In all, {len(unknown)} IDs are unknown.")
        if unknown:
            raise InputError(" ".join([*sentences, "Correct the list, and ask again."]))


def hint_for(typed: str, known: Collection[str]) -> str:
    """An ID with another digit is another patient's, so only the way of writing it may differ."""

    def plain(patient_id: str) -> str:
        return re.sub(r"[\W_]", "", patient_id).casefold().lstrip("0")

    if alike := sorted(each for each in known if each and plain(each) == plain(typed)):
        return f"Did you mean {' or '.join(alike)}?"
    return "Give each ID on its own, with no other text." if re.search(r"[,;\s]", typed) else ""


@dataclass
class Case:
    """`pictures` are by structure and model.

    One from the archive has a key, and a scan with a file. The node may have its own job on that.
    """

    pseudonym: str
    figures: CaseFigures
    patient_id: str = ""
    patient_key: str | None = None
    file_id: int | None = None
    pictures: dict[tuple[str, str], str] = field(default_factory=dict)
    scan_uid: str | None = None
    job_id: int | None = None
    is_scan_removed: bool = False
    erased_at: float | None = None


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

    @property
    def erased(self) -> list[Case]:
        return [case for case in self.cases if case.erased_at is not None]

    @property
    def amended_on(self) -> date | None:
        latest = max((case.erased_at or 0 for case in self.cases), default=0)
        return date.fromtimestamp(latest) if latest else None


def keep(db: Session, report: CommissioningReport) -> int:
    """Erasure cannot find a folder's patient, so neither their ID nor their pictures are kept.

    A patient who was erased meanwhile is taken out of `report` too.
    """
    row = Commissioning(made_at=report.made_at, actor=report.actor, method=report.method)
    db.add(row)
    db.flush()
    for place, case in enumerate(report.cases):
        if is_erased(db, case):
            report.cases[place] = Case(case.pseudonym, CaseFigures(), erased_at=time.time())
        keep_case(db, row, report.cases[place])
    models = [each.version for each in report.method.models]
    audit.record(db, audit.REPORT_MADE, report.actor, report=row.id, models=models)
    return row.id


def is_erased(db: Session, case: Case) -> bool:
    if case.patient_key and not db.get(Patient, case.patient_key):
        return True
    return bool(case.scan_uid and not db.get(Series, case.scan_uid))


def keep_case(db: Session, report: Commissioning, case: Case) -> None:
    kept = ReportCase(
        report_id=report.id,
        figures=case.figures,
        patient_key=case.patient_key,
        pseudonym=case.pseudonym,
        scan_uid=case.scan_uid,
        erased_at=case.erased_at,
    )
    db.add(kept)
    db.flush()
    if case.file_id and db.get(Instance, case.file_id):
        db.add_all(
            ReportPicture(
                structure=structure, model=model, jpeg=jpeg, case_id=kept.id, file_id=case.file_id
            )
            for (structure, model), jpeg in case.pictures.items()
        )


def erase_cases(db: Session, patient_keys: Sequence[str], series_uids: Sequence[str]) -> None:
    """Their rows stay, empty, so that each report can say that it has changed.

    A scan may have been filed under another patient when the report was made.
    """
    theirs = ReportCase.patient_key.in_(patient_keys) | ReportCase.scan_uid.in_(series_uids)
    db.execute(
        delete(ReportPicture).where(ReportPicture.case_id.in_(select(ReportCase.id).where(theirs)))
    )
    emptied = {"patient_key": None, "scan_uid": None, "figures": CaseFigures()}
    db.execute(update(ReportCase).where(theirs).values(erased_at=time.time(), **emptied))


def newest_first(db: Session) -> list[Commissioning]:
    return list(db.scalars(select(Commissioning).order_by(Commissioning.id.desc())))


def sizes(db: Session) -> dict[int, tuple[int, int]]:
    """Each report's number of cases, and how many of them have been erased."""
    counts = func.count(), func.count(ReportCase.erased_at)
    query = select(ReportCase.report_id, *counts).group_by(ReportCase.report_id)
    return {report: (cases, erased) for report, cases, erased in db.execute(query)}


def stored_patient_ids(db: Session) -> set[str]:
    """Of those who still have files."""
    query = select(Patient.patient_id).join(Series).where(Series.status != Status.REMOVED)
    return set(db.scalars(query.distinct()))


def read(db: Session, row: Commissioning, with_pictures: bool = True) -> CommissioningReport:
    query = select(ReportCase, Patient.patient_id).outerjoin(Patient).order_by(ReportCase.id)
    cases = {
        each.id: Case(
            each.pseudonym,
            each.figures,
            patient_id or "",
            each.patient_key,
            scan_uid=each.scan_uid,
            erased_at=each.erased_at,
        )
        for each, patient_id in db.execute(query.where(ReportCase.report_id == row.id))
    }
    pictures = select(ReportPicture).join(ReportCase).where(ReportCase.report_id == row.id)
    if with_pictures:
        for each in db.scalars(pictures):
            cases[each.case_id].pictures[each.structure, each.model] = each.jpeg
    return CommissioningReport(row.made_at, row.actor, row.method, list(cases.values()), row.id)
