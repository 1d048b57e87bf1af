"""What a patient's record says of a structure set's contours, for those who want to use them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive.clinical.record import PatientRecord
from agent.archive.tables import ObjectCopy, StoredSet
from agent.archive.tables.record_types import RoiSummary
from agent.common.structure_roles import Author
from agent.dicom.review_dates import is_later
from pipelines.contract import Code, InputError


class NoClinicianError(InputError):
    """No clinician stands behind some contours, so nothing may rest on them."""

    code = Code.NOT_A_CLINICIANS


def drawn_at(copy: ObjectCopy) -> str:
    """As YYYYMMDDHHMMSS, for ordering. One that does not say counts from its arrival."""
    return copy.made_at or f"{datetime.fromtimestamp(copy.received_at):%Y%m%d%H%M%S}"


def authors_of(db: Session, file_ids: Collection[int]) -> dict[int, dict[int, Author]]:
    """For each of these files that is a structure set, who drew each of its ROIs."""
    query = select(StoredSet.file_id, StoredSet.authors).where(StoredSet.file_id.in_(file_ids))
    return {file_id: authors for file_id, authors in db.execute(query) if file_id}


def require_a_clinician(
    stored: StoredSet, rois: Sequence[RoiSummary], record: PatientRecord
) -> None:
    """Raises if other software drew all that is new in these ROIs, or if they were rejected."""
    digests = {roi.digest for roi in rois}
    for other in record.sets:
        # A draft's contours may have gone unchanged into a set that was then rejected.
        is_last_word = other.is_rejected and other.superseded_by == other.id
        has_them = bool(digests) and digests <= other.roi_digests
        is_rejected = is_last_word and has_them and not stored.is_approved
        if is_rejected and is_later(other.dates, stored.dates, if_undated=True):
            raise NoClinicianError(
                f"Its contours were also sent as REJECTED, in {other.uid}. Send corrected ones."
            )
    approved = {digest for each in record.sets if each.is_approved for digest in each.roi_digests}
    authors = {stored.authors[roi.number] for roi in rois if roi.digest not in approved}
    if Author.SOFTWARE in authors and Author.CLINICIAN not in authors:
        automatic = [roi for roi in rois if stored.authors[roi.number] is Author.SOFTWARE]
        names = ", ".join(f"'{roi.name}'" for roi in automatic)
        mend = "Have a clinician approve the set, and send it again."
        if stored.series.modality == "SEG":
            mend = "Once a clinician has checked them, send them as SEMIAUTOMATIC."
        raise NoClinicianError(
            f"Other software drew {names} (AUTOMATIC), and nobody has approved that. {mend}"
        )
