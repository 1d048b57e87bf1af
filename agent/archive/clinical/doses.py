"""Keep the index's doses in step with what they rest on. Their figures follow in the background."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from sqlalchemy import Select, delete, select, update
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.store import keys_for_patient_id, route_again
from agent.archive.tables import Dose, DoseFigures, Instance, Series
from agent.dicom.dose.rtdose import DOSE, PLAN
from agent.dicom.patient_identity import Person

BEARING = (DOSE, PLAN, "RTSTRUCT", "SEG")  # the modalities that figures rest on
# What can change while a dose's content does not, as when its plan arrives.
CIRCUMSTANCES = (
    *("patient_key", "file_id", "files", "label", "notes"),
    *("fraction_group", "approval", "is_treatment"),
)


def person_of(series: Series) -> Person:
    return Person(series.patient.patient_id, series.patient.issuer, *series.identity)


def keep_doses(db: Session, series: Series, doses: Sequence[Dose], others: Collection[int]) -> None:
    """A series' doses as they now are. Its `others` are files that lead no dose."""
    known = {each.uid: each for each in db.scalars(select(Dose).filter_by(series_uid=series.uid))}
    drop(db, [each for each in known.values() if each.file_id in others])
    for dose in doses:
        if (old := known.get(dose.uid)) and old.mark == dose.mark:
            is_resent = series.last_arrival > (series.routed_at or 0)
            old.due |= old.file_id is None or (is_resent and bool(old.problem))
            for column in CIRCUMSTANCES:
                setattr(old, column, getattr(dose, column))
        else:
            drop(db, [old] if old else [])
            db.add(dose)
            audit.record(db, audit.DOSE_STORED, audit.NODE, series, dose=dose.uid)


def drop(db: Session, doses: Sequence[Dose]) -> None:
    for dose in doses:
        audit.record(db, audit.DOSE_DROPPED, audit.NODE, dose.series, dose=dose.uid)
        db.delete(dose)
    db.flush()


def look_at_doses(db: Session, patient_id: str, frame_uid: str | None = None) -> None:
    """Some structures have come or gone."""
    doses = update(Dose).where(Dose.patient_key.in_(keys_for_patient_id(patient_id)))
    db.execute((doses.filter_by(frame_uid=frame_uid) if frame_uid else doses).values(due=True))


def due_doses_of(patient_id: str) -> Select[int]:
    return select(Dose.id).where(Dose.due, Dose.patient_key.in_(keys_for_patient_id(patient_id)))


def route_doses(db: Session, series: Series) -> None:
    """A plan, or a dose for one beam, may complete or displace the doses of other series."""
    theirs = Series.patient_key.in_(keys_for_patient_id(series.patient.patient_id))
    route_again(db, theirs, Series.modality == DOSE, Series.uid != series.uid)


def forget_doses(db: Session, series: Series, file_id: int | None = None) -> None:
    """What rests on a file that was replaced, or on a whole series that was filed wrongly."""
    if file_id and series.modality not in BEARING:
        return
    figures = DoseFigures.file_id == file_id if file_id else DoseFigures.series_uid == series.uid
    db.execute(delete(DoseFigures).where(figures))
    look_at_doses(db, series.patient.patient_id)
    if series.modality in (DOSE, PLAN):
        theirs = select(Dose).where(
            Dose.patient_key.in_(keys_for_patient_id(series.patient.patient_id))
        )
        lost = {file_id} if file_id else set(db.scalars(files_of(series)))
        gone = [d for d in db.scalars(theirs) if d.file_id and lost & {*d.files}]
        own = [] if file_id else db.scalars(select(Dose).filter_by(series_uid=series.uid)).all()
        drop(db, list(dict.fromkeys([*gone, *own])))
        route_doses(db, series)


def files_of(series: Series) -> Select[int]:
    return select(Instance.id).filter_by(series_uid=series.uid)
