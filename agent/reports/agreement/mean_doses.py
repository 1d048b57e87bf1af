"""How far the mean dose in each reviewed contour lies from that in the clinician's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, defer, lazyload

from agent.archive.tables import Dose, DoseFigures, Patient, Review
from agent.reports.dose.alternatives import alternatives_among, largest
from agent.reports.dose.plans import current, treating

Means = Mapping[str, float]


class MeanDoseOff(NamedTuple):
    """Either way. The `notes` are the doses' own, or say why there is no figure."""

    gy: float | None
    notes: Sequence[str]


def dose_differences(
    db: Session, *wanted: ColumnElement[bool]
) -> dict[tuple[int, str], MeanDoseOff]:
    """By job and structure, for the `wanted` reviews whose scans have a dose."""
    columns = Review.job_id, Review.structure, Review.set_id, Review.roi
    reviews = defaultdict(list)
    for job, name, set_id, roi in db.execute(select(*columns).where(*wanted)):
        reviews[job].append((name, set_id, roi))

    of_results: dict[int, dict[int, Means]] = defaultdict(dict)
    of_sets: dict[tuple[int, int | None], Means] = {}
    is_reviewed = DoseFigures.job_id.in_(select(Review.job_id).where(*wanted))
    measured = select(DoseFigures.dose_id).where(is_reviewed).correlate(None)
    query = select(DoseFigures.dose_id, DoseFigures.job_id, DoseFigures.set_id, DoseFigures.means)
    for row in db.execute(query.where(DoseFigures.dose_id.in_(measured))):
        if row.job_id in reviews:
            of_results[row.job_id][row.dose_id] = row.means
        elif row.set_id:
            of_sets[row.dose_id, row.set_id] = row.means

    on_its_scan = treating_on_scan(db, Dose.id.in_(measured))
    found = {}
    for job, by_dose in of_results.items():
        doses = list(dict.fromkeys(dose for each in by_dose for dose in on_its_scan[each]))
        sums, notes = alternatives_among(doses)
        notes = list(dict.fromkeys([*(n for s in sums for dose in s for n in dose.notes), *notes]))
        ids = [[dose.id for dose in each] for each in sums]
        for name, set_id, roi in reviews[job]:
            differences = []
            for added in ids:
                ours = total_of([by_dose.get(each, {}) for each in added], name)
                theirs = total_of([of_sets.get((each, set_id), {}) for each in added], str(roi))
                if ours is not None and theirs is not None:
                    differences.append(ours - theirs)
            if (gy := largest(differences)) is not None:
                found[job, name] = MeanDoseOff(abs(gy), notes)
            elif not sums:
                found[job, name] = MeanDoseOff(None, notes)
    return found


def treating_on_scan(db: Session, wanted: ColumnElement[bool]) -> dict[int, list[Dose]]:
    """For each `wanted` dose, those that count on its scan. Some may have no figures yet."""
    frames = select(Dose.frame_uid).where(wanted).correlate(None)
    query = select(Dose, Patient.patient_id).join(Patient).where(Dose.frame_uid.in_(frames))
    by_scan = defaultdict(list)
    for dose, patient_id in db.execute(query.options(lazyload(Dose.series), defer(Dose.files))):
        by_scan[patient_id, dose.frame_uid, dose.scan_uid].append(dose)
    found: dict[int, list[Dose]] = {}
    for doses in by_scan.values():
        found |= dict.fromkeys((dose.id for dose in doses), treating(current(doses)))
    return found


def total_of(by_dose: Sequence[Means], key: str) -> float | None:
    """None if one of the doses does not cover the contour."""
    total = 0.0
    for means in by_dose:
        if key not in means:
            return None
        total += means[key]
    return total
