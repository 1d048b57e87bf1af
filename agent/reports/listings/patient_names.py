"""The names and birth dates under which a patient's ID has come."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from agent.archive.tables import Series
from agent.dicom.patient_identity import differences


@dataclass(frozen=True)
class Name:
    """`clashes` says what another one contradicts: its name, its birth date, or both."""

    name: str
    birth_date: str
    series: int
    first_day: str
    last_day: str
    clashes: frozenset[str]


def names_of(db: Session, patient_key: str) -> list[Name]:
    """Each name with its birth date, in the order in which they came."""
    identity = (Series.patient_name, Series.birth_date)
    day = Series.study_date
    query = select(*identity, func.count(), func.min(day), func.max(day)).group_by(*identity)
    query = query.where(Series.patient_key == patient_key).order_by(func.min(Series.first_arrival))
    rows = db.execute(query).all()
    names = []
    identities = [(name, born) for name, born, *_ in rows]
    for name, born, count, first, last in rows:
        unlike = (each for other in identities for each in differences((name, born), other))
        names.append(Name(name, born, count, first, last, frozenset(unlike)))
    return names


def as_written(name: str) -> str:
    """A DICOM person's name in each of its scripts."""
    groups = (", ".join(filter(str.strip, group.split("^"))) for group in name.split("="))
    return " / ".join(filter(None, groups))
