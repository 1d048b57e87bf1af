"""Baselines as plain data, for tables and for JSON."""

from __future__ import annotations

from sqlalchemy.orm import Session

from agent.archive.clinical.baselines import atlases_of, state_of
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


def list_atlas(db: Session, atlas: BaselineRecord) -> BaselineListing:
    return BaselineListing(
        id=atlas.id,
        state=state_of(atlas, atlases_of(db, atlas.scan.patient_key)),
        patient_id=atlas.scan.patient.patient_id,
        issuer=atlas.scan.patient.issuer,
        study_date=atlas.scan.study_date,
        series_uid=atlas.series_uid,
        drawing_uid=db.get_one(Instance, atlas.drawing_id).sop_uid,
        drawn_at=atlas.drawn_at,
        approved=atlas.approved,
        carried=atlas.carried,
        volumes_cm3=atlas.volumes,
        partial=[name for name, is_partial in atlas.partial.items() if is_partial],
    )
