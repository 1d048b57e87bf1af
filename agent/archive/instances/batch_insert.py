"""Enter more images of a series that is arriving: nearly all of a node's writes are these.

The statements are built once, and no objects are loaded. That is three times as fast.
"""

from __future__ import annotations

import time
from collections.abc import Mapping

from sqlalchemy import bindparam, insert, select, update

from agent.archive.instances.transfers import Arrival
from agent.archive.states import Status, TransferProgress
from agent.archive.store import Archive
from agent.archive.tables import Instance, Patient, Receipt, Series

SERIES_KEYWORDS = {
    "study_uid": "StudyInstanceUID",
    "study_date": "StudyDate",
    "accession": "AccessionNumber",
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
THIS_RECEIPT = receipts.c.association == bindparam("transfer"), receipts.c.series_uid == UID
COPIES = select(instances.c.id).where(
    instances.c.series_uid == UID, instances.c.sop_uid.in_(bindparam("images", expanding=True))
)
COUNTS_IF_ALIKE = select(receipts.c.counts, receipts.c.actor).where(
    *THIS_RECEIPT,
    receipts.c.course != TransferProgress.FINISHED,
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
    .values(changes=series.c.changes + bindparam("count"), size=series.c.size + bindparam("more"))
)
CHANGES = select(series.c.changes).where(series.c.uid == UID).scalar_subquery()
ADD = insert(instances)
COUNT = update(receipts).where(*THIS_RECEIPT).values(reached=CHANGES)


def append(
    archive: Archive,
    attributes: Mapping[str, str],
    association: str,
    size: int,
    files: Mapping[str, tuple[str, str]],
) -> bool:
    """Does nothing, and returns False, unless all images are new and have the series' attributes.

    `files` has the path and the digest for each SOPInstanceUID.
    """
    uid = attributes["SeriesInstanceUID"]
    now = time.time()
    receipt_key = {"SeriesInstanceUID": uid, "transfer": association}
    common = {"series_uid": uid, "received_at": now, "current": True}
    with archive.turn, archive.writer.begin() as connection:
        found = connection.execute(
            COUNTS_IF_ALIKE, {**attributes, **receipt_key, "images": list(files)}
        ).first()
        if not found or Arrival.NEW not in found.counts:
            return False
        counts = found.counts
        rows = [
            {**common, "sop_uid": image, "path": path, "digest": digest, "senders": [found.actor]}
            for image, (path, digest) in files.items()
        ]
        connection.execute(ADD, rows)
        growth = {"count": len(files), "more": size, "last_arrival": now}
        connection.execute(GROW, {"SeriesInstanceUID": uid, **growth})
        counts[Arrival.NEW] += len(files)
        connection.execute(COUNT, {**receipt_key, "counts": counts})
    return True
