"""The names and birth dates under which a patient's ID has come."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from agent.archive.patients import keys_of_patient
from agent.archive.tables import Series
from agent.dicom.patient_identity import Person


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
    query = query.where(Series.patient_key.in_(keys_of_patient(patient_key)))
    query = query.order_by(func.min(Series.first_arrival))
    rows = db.execute(query).all()
    names = []
    persons = [Person("", "", name, born) for name, born, *_ in rows]
    for person, (name, born, count, first, last) in zip(persons, rows, strict=True):
        unlike = (each for other in persons for each in person.differences_from(other))
        names.append(Name(name, born, count, first, last, frozenset(unlike)))
    return names


def as_written(name: str) -> str:
    """A DICOM person's name in each of its scripts."""
    groups = (", ".join(filter(str.strip, group.split("^"))) for group in name.split("="))
    return " / ".join(filter(None, groups))
