"""Judge a peer's request for storage commitment, by the files that it has itself sent."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import select

from agent.archive.integrity import DamageError
from agent.archive.store import Archive
from agent.archive.tables import Instance
from agent.dicom.commitment import CommitmentReport, Reason, Reference, Request
from agent.dicom.files import read_header, text
from agent.dimse.uids import STORAGE_CLASSES

BATCH = 500


def judge(archive: Archive, request: Request, sender: str) -> CommitmentReport:
    copies = copies_from(archive, [each.uid for each in request.objects], sender)
    reasons = {each: why_not(archive, each, copies.get(each.uid)) for each in request.objects}
    failed = {each: reason for each, reason in reasons.items() if reason}
    return CommitmentReport(request.uid, [each for each in reasons if each not in failed], failed)


def copies_from(archive: Archive, uids: Sequence[str], sender: str) -> dict[str, Instance]:
    """Of each object, the sender's copy that is in use, or else its latest."""
    copies: dict[str, Instance] = {}
    query = select(Instance).order_by(Instance.current, Instance.id)
    with archive.reading() as db:
        for start in range(0, len(uids), BATCH):
            found = db.scalars(query.where(Instance.sop_uid.in_(uids[start : start + BATCH])))
            copies |= {each.sop_uid: each for each in found if sender in each.senders}
    return copies


def why_not(archive: Archive, reference: Reference, copy: Instance | None) -> Reason | None:
    if reference.kind not in STORAGE_CLASSES:
        return Reason.CLASS_NOT_SUPPORTED
    if not copy:
        return Reason.NO_SUCH_OBJECT
    try:
        header = read_header(archive.sound_path_of(copy))
    except (DamageError, OSError):
        return Reason.PROCESSING_FAILURE
    return None if text(header.dataset, "SOPClassUID") == reference.kind else Reason.CLASS_CONFLICT
