"""A patient's doses, and the figures that stand for each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from agent.archive.patients import keys_for_patient_id, keys_of_patient
from agent.archive.states import UNDECIDED, JobState
from agent.archive.tables import Dose, DoseFigures, Patient, Series
from agent.archive.tables.dvh_types import DoseStatistics
from agent.common.structure_roles import Author

STANDING = (*UNDECIDED, JobState.RELEASED)


@dataclass(frozen=True)
class DoseRow:
    patient_id: str
    dose: str
    dose_uid: str
    dose_notes: Sequence[str]
    set_uid: str
    statistics: DoseStatistics
    held: bool = False

    def flat(self) -> dict[str, object]:
        """Its keys are those of `dose --json`."""
        statistics = self.statistics
        names = "structure", "drawn_by", "cm3", "mean_gy", "min_gy", "max_gy"
        notes = list(statistics.notes)
        if self.held:
            notes.append("Its result is held.")
        return {
            "patient_id": self.patient_id,
            "dose": self.dose,
            **{name: getattr(statistics, name) for name in names},
            **statistics.metrics,
            "outside_percent": statistics.outside_percent,
            "notes": " ".join([*notes, *self.dose_notes]),
            "roi_name": statistics.roi_name,
            "set_uid": self.set_uid,
            "dose_uid": self.dose_uid,
            "curve_gy": statistics.curve_gy,
        }


def current(doses: Sequence[Dose]) -> list[Dose]:
    """Of one scan's, without earlier exports, and the parts of a dose that is there whole."""

    def rank(dose: Dose) -> tuple[object, ...]:
        is_whole = not dose.fraction_group
        return len(dose.plan_uids), is_whole, dose.dose_type == "PHYSICAL", dose.made_at, dose.uid

    def covers(one: Dose, other: Dose) -> bool:
        is_within = bool(other.plan_uids) and {*other.plan_uids} <= {*one.plan_uids}
        return is_within and one.fraction_group in ("", other.fraction_group)

    sound = [each for each in doses if not each.problem]
    return [d for d in sound if not any(covers(o, d) and rank(o) > rank(d) for o in sound)]


def treating(doses: Sequence[Dose]) -> list[Dose]:
    """Of a scan's current ones. A draft counts only while no plan there is approved."""
    doses = [each for each in doses if each.is_treatment]
    has_approved = any(each.approval == "APPROVED" for each in doses)
    return [each for each in doses if not (has_approved and each.approval == "UNAPPROVED")]


@dataclass(frozen=True)
class Planning:
    """The current doses on one scan. The `modality` is empty if its images never came."""

    day: str
    modality: str
    doses: list[Dose]


def plannings_of(db: Session, patient_key: str) -> list[Planning]:
    """The earliest first. A dose is the patient's whose scan it is on, whatever its own issuer."""
    keys = set(db.scalars(keys_of_patient(patient_key)))
    of_this_id = keys_for_patient_id(db.get_one(Patient, patient_key).patient_id)
    by_scan = defaultdict(list)
    for dose in db.scalars(select(Dose).where(Dose.patient_key.in_(of_this_id)).order_by(Dose.id)):
        named = db.get(Series, dose.scan_uid)
        # The series that it names may have just been sent again as another patient's.
        is_here = named and named.patient.patient_id == dose.series.patient.patient_id
        scan = named if is_here else None
        if (scan or dose).patient_key in keys:
            day, modality = (
                (scan.scan_date, scan.modality) if scan else (dose.series.study_date, "")
            )
            by_scan[day, modality, dose.frame_uid].append(dose)
    return [
        Planning(day, modality, current(doses))
        for (day, modality, _), doses in sorted(by_scan.items(), key=lambda each: each[0][0])
    ]


def standing_figures(db: Session, dose: Dose) -> list[DoseFigures]:
    """The last has the last word: the plan's own set, then an approved one, then the later one."""
    query = select(DoseFigures).filter_by(dose_id=dose.id).options(undefer(DoseFigures.structures))
    found = [
        each
        for each in db.scalars(query).all()
        if not each.job or (each.job.state in STANDING and not each.job.is_refiled)
    ]

    def rank(figures: DoseFigures) -> tuple[object, ...]:
        if job := figures.job:
            return True, job.series_uid == dose.scan_uid, job.series.modality == "CT", job.id
        is_the_plans = figures.drawing_uid == dose.set_uid
        return False, is_the_plans, figures.approved, figures.drawn_at, figures.set_id or 0

    return sorted(found, key=rank)


def rows_of(dose: Dose, figures: Sequence[DoseFigures]) -> list[DoseRow]:
    """One for each structure and author, a clinician's first."""
    rows: dict[tuple[str, bool], DoseRow] = {}
    for each in figures:
        structures = each.job.structures if each.job else []
        unsent = {structure.label() for structure in structures if structure.is_left_out}
        for statistics in each.structures:
            key = statistics.structure, statistics.drawn_by != Author.CLINICIAN
            has_checked_one = key in rows and not rows[key].statistics.unchecked
            if statistics.roi_name in unsent or (statistics.unchecked and has_checked_one):
                continue
            rows[key] = DoseRow(
                patient_id=dose.series.patient.patient_id,
                dose=dose.label,
                dose_uid=dose.uid,
                dose_notes=dose.notes,
                set_uid=each.drawing_uid,
                statistics=statistics,
                held=bool(each.job and each.job.is_doubted),
            )
    return [rows[key] for key in sorted(rows)]
