"""Signs that a scan may be filed under the wrong patient."""

from __future__ import annotations

import hashlib
import json

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.states import JobState
from agent.archive.tables import Job, Series


def identity_clashes(db: Session, series: Series) -> dict[str, list[str]]:
    """By the mark of each series that it clashes with, unless a person has accepted that clash.

    They do so by releasing a result under this identity all the same.
    """
    of_patient = Series.patient_key == series.patient_key
    near = db.scalars(select(Series).where(of_patient | (Series.study_uid == series.study_uid)))
    clashes = {mark_of(other): texts for other in near if (texts := clash_of(series, other))}
    if not clashes:
        return {}
    alike = Series.patient_name == series.patient_name, Series.birth_date == series.birth_date
    jobs = db.execute(select(Job.state, Job.clashes).join(Job.series).where(of_patient, *alike))
    accepted = {mark for state, marks in jobs if state == JobState.RELEASED for mark in marks}
    return {mark: texts for mark, texts in clashes.items() if mark not in accepted}


def clash_of(series: Series, other: Series) -> list[str]:
    if other.patient.patient_id != series.patient.patient_id:
        return ["This study has also arrived under another PatientID."]
    if not series.patient.patient_id:
        return []
    unlike = series.person.differences_from(other.person)
    return [f"This PatientID has also arrived with another {each}." for each in unlike]


def mark_of(series: Series) -> str:
    """It is stored. The patient's random key keeps it from naming anyone after an erasure."""
    identity = json.dumps([series.patient_key, series.uid, *series.identity])
    return hashlib.sha256(identity.encode()).hexdigest()[:16]
