"""Join the rows of a patient whose objects came both with an IssuerOfPatientID and without."""

from __future__ import annotations

from agent.archive.clinical.record import PatientRecord
from agent.archive.instances.series_key import SCANS


def link_issuers(record: PatientRecord) -> None:
    """They are one person if all their scans may be. The first scan's key stands for the others.

    Planning systems drop the issuer or add their own, so sets and doses have no say in this.
    """
    scans = [each for each in record.series.values() if each.modality in SCANS]
    identities = {(each.patient_key, each.person) for each in scans}
    is_one_person = all(
        one.may_be(other)
        for key, one in identities
        for other_key, other in identities
        if key != other_key
    )
    main_key = scans[0].patient_key if scans and is_one_person and record.patient_id else None
    for patient in record.patients:
        patient.same_as = None if patient.key == main_key else main_key
