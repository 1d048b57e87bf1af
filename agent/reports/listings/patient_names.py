"""The names and birth dates under which a patient's ID has come."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from agent.archive.instances.series_key import SCANS
from agent.archive.patients import keys_for_patient_id, keys_of_patient
from agent.archive.tables import Patient, Series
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


def namesakes_of(db: Session, patient: Patient) -> list[Series]:
    """The first series of each other person who has this ID, under another issuer."""
    if not patient.patient_id:
        return []
    query = select(Series).where(
        Series.patient_key.in_(keys_for_patient_id(patient.patient_id)),
        Series.patient_key.not_in(keys_of_patient(patient.key)),
        Series.modality.in_(SCANS),  # planning systems drop the issuer, or add their own
    )
    latest_first = db.scalars(query.order_by(Series.first_arrival.desc()))
    return list({each.patient.main_key: each for each in latest_first}.values())


def as_written(name: str) -> str:
    """A DICOM person's name in each of its scripts."""
    groups = (", ".join(filter(str.strip, group.split("^"))) for group in name.split("="))
    return " / ".join(filter(None, groups))
