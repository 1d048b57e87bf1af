"""Baselines as plain data, for tables and for JSON."""

from __future__ import annotations

from sqlalchemy.orm import Session

from agent.archive.clinical.baselines import baselines_of, state_of
from agent.archive.tables import BaselineRecord, Instance
from agent.common.record import Record


class BaselineListing(Record):
    """Its fields are the keys of `baselines --json`."""

    id: int
    state: str
    patient_id: str
    issuer: str
    study_date: str
    series_uid: str
    drawing_uid: str
    drawn_at: str
    approved: bool
    carried: bool
    volumes_cm3: dict[str, float]
    partial: list[str]


def list_baseline(db: Session, record: BaselineRecord) -> BaselineListing:
    return BaselineListing(
        id=record.id,
        state=state_of(record, baselines_of(db, record.scan.patient_key)),
        patient_id=record.scan.patient.patient_id,
        issuer=record.scan.patient.issuer,
        study_date=record.scan.study_date,
        series_uid=record.series_uid,
        drawing_uid=db.get_one(Instance, record.drawing_id).sop_uid,
        drawn_at=record.drawn_at,
        approved=record.approved,
        carried=record.carried,
        volumes_cm3=record.volumes,
        partial=[name for name, is_partial in record.partial.items() if is_partial],
    )
