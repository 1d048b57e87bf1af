"""Baselines as plain data, for tables and for JSON."""

from __future__ import annotations

from sqlalchemy.orm import Session

from agent.archive.baselines import atlases_of, state_of
from agent.archive.tables import Atlas, Instance
from agent.reports.listings import Listing


def list_atlas(db: Session, atlas: Atlas) -> Listing:
    return {
        "id": atlas.id,
        "state": state_of(atlas, atlases_of(db, atlas.scan.patient_key)),
        "patient_id": atlas.scan.patient.patient_id,
        "issuer": atlas.scan.patient.issuer,
        "study_date": atlas.scan.study_date,
        "series_uid": atlas.series_uid,
        "drawing_uid": db.get_one(Instance, atlas.drawing_id).sop_uid,
        "drawn_at": atlas.drawn_at,
        "approved": atlas.approved,
        "volumes_cm3": atlas.volumes,
        "partial": [name for name, is_partial in atlas.partial.items() if is_partial],
    }
