"""Enter one more image of a series that is arriving: nearly all of a node's writes are these.

The statements are built once, and no objects are loaded. That is three times as fast.
"""

from __future__ import annotations

import time
from collections.abc import Mapping

from sqlalchemy import bindparam, insert, select, update

from agent.archive.store import Archive
from agent.archive.tables import Instance, Patient, Receipt, Series, Status

SERIES_KEYWORDS = {
    "study_uid": "StudyInstanceUID",
    "study_date": "StudyDate",
    "frame_uid": "FrameOfReferenceUID",
    "modality": "Modality",
    "description": "SeriesDescription",
    "patient_name": "PatientName",
    "birth_date": "PatientBirthDate",
}
PATIENT_KEYWORDS = {"patient_id": "PatientID", "issuer": "IssuerOfPatientID"}

series, patients, instances, receipts = (
    Series.metadata.tables[each.__tablename__] for each in (Series, Patient, Instance, Receipt)
)
UID = bindparam("SeriesInstanceUID", type_=series.c.uid.type)
OURS = receipts.c.association == bindparam("visit"), receipts.c.series_uid == UID
COPIES = select(instances.c.id).filter_by(series_uid=UID, sop_uid=bindparam("SOPInstanceUID"))
COUNTS_IF_ALIKE = select(receipts.c.counts).where(
    *OURS,
    series.c.uid == receipts.c.series_uid,
    series.c.status == Status.ARRIVING,
    series.c.patient_key == patients.c.key,
    *(series.c[column] == bindparam(keyword) for column, keyword in SERIES_KEYWORDS.items()),
    *(patients.c[column] == bindparam(keyword) for column, keyword in PATIENT_KEYWORDS.items()),
    ~COPIES.exists(),
)
GROW = (
    update(series)
    .where(series.c.uid == UID)
    .values(changes=series.c.changes + 1, size=series.c.size + bindparam("more"))
)
ADD, COUNT = insert(instances), update(receipts).where(*OURS)


def append(
    archive: Archive, said: Mapping[str, str], association: str, size: int, **file: str
) -> bool:
    """False, with nothing done, unless it is new and says what the association's last one said."""
    uid, now = {"SeriesInstanceUID": said["SeriesInstanceUID"]}, time.time()
    with archive.turn, archive.writer.begin() as connection:
        counts = connection.scalar(COUNTS_IF_ALIKE, {**said, "visit": association})
        if not counts or "new" not in counts:
            return False
        keys = {"series_uid": said["SeriesInstanceUID"], "sop_uid": said["SOPInstanceUID"]}
        connection.execute(ADD, {**keys, **file, "received_at": now, "current": True})
        connection.execute(GROW, {**uid, "more": size, "last_arrival": now})
        counts["new"] += 1
        connection.execute(COUNT, {**uid, "visit": association, "counts": counts})
    return True
