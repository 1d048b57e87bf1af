"""Decide what a second copy of an object, or another identity for its series, means."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from agent.archive.clinical.doses import drop_doses
from agent.archive.instances.incomplete_series import images_of
from agent.archive.instances.series_key import SCANS
from agent.archive.integrity import is_sound
from agent.archive.jobs.orders import withdraw_users_of
from agent.archive.patients import keys_for_patient_id, mark_changed
from agent.archive.store import Archive
from agent.archive.tables import (
    Dose,
    DoseFigures,
    Instance,
    Job,
    MissingPart,
    PlanFractions,
    Review,
    RtObject,
    Series,
    SeriesReading,
    StoredSet,
)
from agent.dicom.compare import Pixels, compare_pixels, have_same_content, name_the_same, says_more
from agent.dicom.files import Header, read_header, text
from agent.dicom.patient_identity import Person
from agent.dicom.review_dates import replaces, review_dates_in
from pipelines.contract import InputError

REPLACED = "One of its inputs was sent again with other content."
REFILED = "One of its inputs was sent again under another identity."


class Likeness(Enum):
    NO_BETTER = auto()
    FULLER = auto()
    SOUNDER = auto()
    DIFFERENT = auto()


def likeness(archive: Archive, used: Instance, path: str, digest: str, is_known: bool) -> Likeness:
    """Of a copy to the one that is `used`. It `is_known` if these very bytes have come before.

    It may decode both copies, so it is never called under the index's write lock.
    """
    if digest == used.digest or not (later := whole_header(archive.folder / path)):
        return Likeness.NO_BETTER
    stored = archive.path_of(used)
    if not (earlier := is_sound(stored, used.digest) and whole_header(stored)):
        return Likeness.SOUNDER
    try:
        if not name_the_same(earlier.dataset, later.dataset):
            return Likeness.DIFFERENT
        if text(later.dataset, "Modality") in SCANS:
            return likeness_of_content(earlier, later)
        return likeness_by_review(earlier, later, is_known)
    except (OSError, MemoryError):
        raise  # the machine's fault, so the comparison is tried again
    except Exception:  # noqa: BLE001  (a value that pydicom cannot parse must not block the index)
        return Likeness.DIFFERENT


def likeness_of_content(earlier: Header, later: Header) -> Likeness:
    if not have_same_content(earlier.dataset, later.dataset):
        return Likeness.DIFFERENT
    pixels = compare_pixels(earlier, later)
    if pixels is Pixels.DIFFERENT:
        return Likeness.DIFFERENT
    if pixels is Pixels.EARLIER_DAMAGED:
        return Likeness.SOUNDER
    if pixels is Pixels.SAME and says_more(earlier.dataset, later.dataset):
        return Likeness.FULLER
    return Likeness.NO_BETTER


def likeness_by_review(earlier: Header, later: Header, is_known: bool) -> Likeness:
    """Of a set, plan, dose or registration, the copy that was reviewed last counts."""
    alike = likeness_of_content(earlier, later)
    if alike is Likeness.SOUNDER:
        return alike
    old, new = review_dates_in(earlier.dataset), review_dates_in(later.dataset)
    if is_known or not replaces(new, old, has_same_content=alike is not Likeness.DIFFERENT):
        return Likeness.NO_BETTER
    is_reviewed_anew = (new.approval, new.reviewed_at) != (old.approval, old.reviewed_at)
    return Likeness.DIFFERENT if is_reviewed_anew else alike


def whole_header(path: Path) -> Header | None:
    try:
        header = read_header(path)
    except (InputError, FileNotFoundError):
        return None
    return None if header.damage else header


def names_another(series: Series, attributes: Mapping[str, str]) -> bool:
    """Another patient or study than the series has."""
    is_same_study = series.study_uid == attributes["StudyInstanceUID"]
    return not (is_same_study and series.person.may_be(Person.of(attributes)))


def retire(db: Session, series: Series, copy: Instance) -> None:
    """Whether another export of a set changes any result is for the patient's record to say."""
    copy.current = False
    if series.modality in SCANS:
        withdraw_users_of(db, series.patient.patient_id, [copy.id], REPLACED)


def is_in_use(db: Session, series: Series, copy: Instance) -> bool:
    """Whether a job has had an image as an input, or has followed from its series."""
    if series.modality not in SCANS:
        return False
    if any(verdict.job for verdict in series.verdicts):
        return True
    of_patient = Job.patient_key.in_(keys_for_patient_id(series.patient.patient_id))
    return any(copy.id in job.input_ids for job in db.scalars(select(Job).where(of_patient)))


def refile(db: Session, series: Series) -> None:
    """Nothing that rests on a series stays with the identity that it first came under.

    A correction may give every image a new SOPInstanceUID, so all earlier ones are retired.
    """
    files = select(Instance.id).filter_by(series_uid=series.uid)
    db.execute(delete(Review).where(Review.drawing_id.in_(files)))
    db.execute(update(Instance).where(*images_of(series.uid)).values(current=False))
    drop_doses(db, db.scalars(select(Dose).filter_by(series_uid=series.uid)).all())
    for table in (MissingPart, DoseFigures, PlanFractions, StoredSet, RtObject, SeriesReading):
        db.execute(delete(table).filter_by(series_uid=series.uid))
    mark_changed(db, series.patient.patient_id)
    series.refiled = True
