"""Decide what a second copy of an object, or another identity for its series, means."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from agent.archive.clinical.doses import forget_doses
from agent.archive.instances.incomplete_series import images_of
from agent.archive.integrity import is_sound
from agent.archive.jobs.orders import withdraw_users_of
from agent.archive.states import Status
from agent.archive.store import Archive, route_again
from agent.archive.tables import Instance, MissingPart, Review, Series
from agent.dicom.compare import Pixels, compare_pixels, contradicts, says_more, spelling
from agent.dicom.files import Header, read_header
from agent.dicom.patient_identity import differences
from pipelines.contract import InputError

REPLACED = "One of its inputs was sent again with other content."
REFILED = "One of its inputs was sent again under another identity."


class Likeness(Enum):
    NO_BETTER = auto()
    FULLER = auto()
    SOUNDER = auto()
    DIFFERENT = auto()


def likeness(archive: Archive, used: Instance, path: str, digest: str) -> Likeness:
    """It may decode both copies, so it is never called under the index's write lock."""
    if digest == used.digest or not (later := whole_header(archive.folder / path)):
        return Likeness.NO_BETTER
    stored = archive.path_of(used)
    if not (earlier := is_sound(stored, used.digest) and whole_header(stored)):
        return Likeness.SOUNDER
    try:
        if contradicts(earlier.dataset, later.dataset):
            return Likeness.DIFFERENT
        pixels = compare_pixels(earlier, later)
        is_fuller = says_more(earlier.dataset, later.dataset)
    except (OSError, MemoryError):
        raise  # the machine's fault, so the comparison is tried again
    except Exception:  # noqa: BLE001  (a value that pydicom cannot parse must not block the index)
        return Likeness.DIFFERENT
    return {
        Pixels.SAME: Likeness.FULLER if is_fuller else Likeness.NO_BETTER,
        Pixels.DIFFERENT: Likeness.DIFFERENT,
        Pixels.EARLIER_DAMAGED: Likeness.SOUNDER,
        Pixels.LATER_DAMAGED: Likeness.NO_BETTER,
    }[pixels]


def whole_header(path: Path) -> Header | None:
    try:
        header = read_header(path)
    except (InputError, FileNotFoundError):
        return None
    return None if header.damage else header


def names_another(series: Series, said: Mapping[str, str]) -> bool:
    """What only one of them says of the issuer, the name or the birth date is no conflict."""
    if (series.patient.patient_id, series.study_uid) != (
        said["PatientID"],
        said["StudyInstanceUID"],
    ):
        return True
    issuers = {spelling(series.patient.issuer), spelling(said["IssuerOfPatientID"])} - {""}
    theirs = said["PatientName"], said["PatientBirthDate"]
    return len(issuers) > 1 or any(differences(series.identity, theirs))


def retire(db: Session, series: Series, copy: Instance) -> None:
    copy.current = False
    withdraw_users_of(db, series.patient_key, copy.id, REPLACED)
    db.execute(delete(Review).filter_by(drawing_id=copy.id))
    forget_doses(db, series, copy.id)


def refile(db: Session, series: Series) -> None:
    """A correction may give every image a new SOPInstanceUID, so all earlier ones are retired."""
    earlier = images_of(series.uid)
    db.execute(delete(Review).where(Review.drawing_id.in_(select(Instance.id).where(*earlier))))
    db.execute(update(Instance).where(*earlier).values(current=False))
    db.execute(delete(MissingPart).filter_by(series_uid=series.uid))
    forget_doses(db, series)
    waiting = Series.patient_key == series.patient_key, Series.status == Status.WAITING
    route_again(db, *waiting, Series.uid != series.uid)  # it may have stood in their way
    series.refiled = True
