"""Signs that a scan may be filed under the wrong patient."""

from __future__ import annotations

import re
from collections.abc import Iterator

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from agent.archive.tables import Job, JobState, Series

Identity = tuple[str, str]
"""A name and a birth date, as they were written."""


def differences(one: Identity, other: Identity) -> Iterator[str]:
    for ours, theirs, words in zip(one, other, ("name", "birth date"), strict=True):
        # Systems differ in case, in spacing, and in whether they keep middle names.
        first, second = (
            [re.sub(r"\W", "", part) for part in re.split("[=^]", each.casefold())]
            for each in (ours, theirs)
        )
        if any(first) and any(second) and "".join(first[:2]) != "".join(second[:2]):
            yield words


def identity_doubts(db: Session, series: Series) -> list[str]:
    """A clash is settled once a later result under this identity was released all the same."""
    theirs = Series.patient_key == series.patient_key
    alike = Series.patient_name == series.patient_name, Series.birth_date == series.birth_date
    # As a condition of the query, the state would have SQLite walk every released job.
    latest = func.max(Job.created_at).filter(Job.state == JobState.RELEASED)
    released = select(latest).select_from(Job).join(Job.series).where(theirs, *alike)
    doubts = []
    same_study = Series.study_uid == series.study_uid
    settled, study_settled = db.scalar(released) or 0, db.scalar(released.where(same_study)) or 0
    for other in db.scalars(select(Series).where(theirs | same_study)):
        if other.patient.patient_id != series.patient.patient_id:
            if other.first_arrival > study_settled:
                doubts.append("This study has also arrived under another PatientID.")
        elif series.patient.patient_id and other.first_arrival > settled:
            clashes = differences(series.identity, other.identity)
            doubts += [f"This PatientID has also arrived with another {each}." for each in clashes]
    return list(dict.fromkeys(doubts))
