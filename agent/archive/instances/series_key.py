"""File a structure set or a report apart from images whose SeriesInstanceUID it has borrowed."""

from __future__ import annotations

from pydicom import Dataset
from pydicom.uid import UID
from sqlalchemy import update
from sqlalchemy.orm import Session

from agent.archive.tables import Fetch, Instance, Job, Receipt, Series
from agent.dicom.files import text

SCANS = ("CT", "MR", "PT")
WITHIN = " in "


def kind_of(dataset: Dataset) -> str:
    """Its Modality, unless that is a scan's and it is no image, as with a scanner's raw data."""
    modality, sop_class = text(dataset, "Modality"), UID(text(dataset, "SOPClassUID"))
    is_image = "Rows" in dataset or "Image Storage" in sop_class.name
    return "OT" if modality in SCANS and not is_image else modality


def separate_key(series_uid: str, modality: str) -> str:
    return f"{modality}{WITHIN}{series_uid}"


def uid_of(key: str) -> str:
    """The SeriesInstanceUID in a series' key, which nearly always is just that."""
    return key.rpartition(WITHIN)[2]


def key_for(db: Session, series_uid: str, modality: str) -> str:
    """A scan has its UID as its key, whichever came first. Others refer to it by that."""
    known = db.get(Series, series_uid)
    if not known or not modality or known.modality in ("", modality):
        return series_uid
    if modality not in SCANS:
        return separate_key(series_uid, modality)
    if known.modality not in SCANS:
        move_to_separate_key(db, known)
    return series_uid


def move_to_separate_key(db: Session, series: Series) -> None:
    key = separate_key(series.uid, series.modality)
    columns = {name: getattr(series, name) for name in Series.__table__.columns.keys()}  # noqa: SIM118
    db.add(Series(**columns | {"uid": key, "unrouted": True}))
    db.flush()
    for table in (Instance, Receipt, Fetch, Job):
        db.execute(update(table).filter_by(series_uid=series.uid).values(series_uid=key))
    db.delete(series)
    db.flush()
