"""Which rows are one patient's, and the one way to say that something of theirs has changed."""

from __future__ import annotations

from collections.abc import Collection

from sqlalchemy import ColumnElement, Select, func, select, update
from sqlalchemy.orm import Session, aliased

from agent.archive.states import Status
from agent.archive.tables import Patient, Series


def keys_for_patient_id(patient_id: str) -> Select[str]:
    """Under any issuer. They are reconciled together, though they may be several people's."""
    return select(Patient.key).filter_by(patient_id=patient_id)


def keys_of_patient(key: str) -> Select[str]:
    """All the keys of the one person who has this key: with an issuer, and without."""
    given = aliased(Patient)
    main_key = select(func.coalesce(given.same_as, given.key)).where(given.key == key)
    main = main_key.scalar_subquery()
    return select(Patient.key).where((Patient.key == main) | (Patient.same_as == main))


def mark_changed(db: Session, patient_id: str) -> None:
    """Have the patient's record reconciled. That works out for itself what must be redone."""
    db.execute(update(Patient).filter_by(patient_id=patient_id).values(due_at=0))


def read_again(db: Session, series_uids: Collection[str]) -> None:
    """Have some series read and put to today's rules, as if they had just been sent."""
    kept = update(Series).where(Series.uid.in_(series_uids), Series.status != Status.REMOVED)
    db.execute(kept.values(unrouted=True, changes=Series.changes + 1))


def arriving_sets(patient_id: str | ColumnElement[str]) -> Select[str]:
    """The UIDs of a patient's series of sets and registrations that have yet to be read."""
    series, patient = aliased(Series), aliased(Patient)
    return (
        select(series.uid)
        .join(patient, patient.key == series.patient_key)
        .where(patient.patient_id == patient_id, series.status == Status.ARRIVING)
        .where(series.modality.in_(("RTSTRUCT", "SEG", "REG")))
    )
