"""A patient's doses, and the figures that stand for each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from agent.archive.clinical.doses import person_of
from agent.archive.instances.series_key import SCANS
from agent.archive.states import UNDECIDED, JobState
from agent.archive.store import keys_for_patient_id
from agent.archive.tables import Dose, DoseFigures, Patient, Series
from agent.archive.tables.dvh_types import CLINICIAN, DoseStatistics

STANDING = (*UNDECIDED, JobState.RELEASED)
UNPLACED = (
    "CTs of several days share its frame of reference, and its study has none of them. "
    "It is taken for a dose on the first."
)


@dataclass(frozen=True)
class DoseRow:
    patient_id: str
    dose: str
    dose_uid: str
    dose_notes: Sequence[str]
    set_uid: str
    exposure: DoseStatistics
    held: bool = False

    def flat(self) -> dict[str, object]:
        """Its keys are those of `dose --json`."""
        its = self.exposure
        names = "structure", "drawn_by", "cm3", "mean_gy", "min_gy", "max_gy"
        notes = [*its.notes, *["Its result is held."] * self.held, *self.dose_notes]
        return {
            "patient_id": self.patient_id,
            "dose": self.dose,
            **{name: getattr(its, name) for name in names},
            **its.metrics,
            "outside_percent": its.outside_percent,
            "notes": " ".join(notes),
            "roi_name": its.roi_name,
            "set_uid": self.set_uid,
            "dose_uid": self.dose_uid,
            "curve_gy": its.curve_gy,
        }


def current(doses: Sequence[Dose]) -> list[Dose]:
    """Of one frame's, without earlier exports, and the parts of a dose that is there whole."""

    def rank(dose: Dose) -> tuple[object, ...]:
        is_whole = not dose.fraction_group
        return len(dose.plan_uids), is_whole, dose.dose_type == "EFFECTIVE", dose.made_at, dose.id

    def covers(one: Dose, other: Dose) -> bool:
        is_within = bool(other.plan_uids) and {*other.plan_uids} <= {*one.plan_uids}
        return is_within and one.fraction_group in ("", other.fraction_group)

    sound = [each for each in doses if not each.problem]
    return [d for d in sound if not any(covers(o, d) and rank(o) > rank(d) for o in sound)]


def treating(doses: Sequence[Dose]) -> list[Dose]:
    """Of a frame's current ones. A draft counts only while no plan there is approved."""
    doses = [each for each in doses if each.is_treatment]
    has_approved = any(each.approval == "APPROVED" for each in doses)
    return [each for each in doses if not (has_approved and each.approval == "UNAPPROVED")]


@dataclass(frozen=True)
class Planning:
    """The current doses on one scan. The `patient_key` is that of its images, if they came."""

    patient_key: str
    day: str
    modality: str
    doses: list[Dose]


@dataclass(frozen=True)
class Place:
    """The scan that a dose was planned on, and the studies of other days' CTs in its frame.

    Contours on those lie within the grid, but are not the anatomy that it was computed for.
    """

    scan: Series | None
    other_studies: set[str]
    notes: list[str]

    def has(self, db: Session, figures: DoseFigures) -> bool:
        others = self.other_studies
        return not others or db.get_one(Series, figures.series_uid).study_uid not in others


def place_of(db: Session, dose: Dose) -> Place:
    theirs = Series.patient_key.in_(keys_for_patient_id(dose.series.patient.patient_id))
    near = select(Series).where(theirs, Series.modality.in_(SCANS))
    near = near.filter_by(frame_uid=dose.frame_uid).order_by(Series.modality, Series.study_date)
    scans = [s for s in db.scalars(near).all() if person_of(s).may_be(person_of(dose.series))]
    if not scans:
        return Place(None, set(), [])
    cts = [each for each in scans if each.modality == "CT"]
    own = [each for each in cts if each.study_uid == dose.series.study_uid]
    scan = (own or scans)[0]
    others = {each.study_uid for each in cts if each.study_date != scan.study_date}
    return Place(scan, others - {scan.study_uid}, [UNPLACED] * bool(others and not own))


def plannings_of(db: Session, patient_key: str) -> list[Planning]:
    """The earliest first."""
    theirs = keys_for_patient_id(db.get_one(Patient, patient_key).patient_id)
    frames = defaultdict(list)
    for dose in db.scalars(select(Dose).where(Dose.patient_key.in_(theirs)).order_by(Dose.id)):
        scan = place_of(db, dose).scan
        if dose.series.patient_key == dose.patient_key:
            owner, modality = (scan.patient_key, scan.modality) if scan else (dose.patient_key, "")
            frames[owner, (scan or dose.series).study_date, modality, dose.frame_uid].append(dose)
    return [
        Planning(owner, day, modality, current(doses))
        for (owner, day, modality, _), doses in sorted(frames.items(), key=lambda each: each[0][1])
        if patient_key in (owner, *(dose.patient_key for dose in doses))
    ]


def standing_figures(db: Session, dose: Dose) -> list[DoseFigures]:
    """The last has the last word: an approved set over a draft, then the later one."""
    query = select(DoseFigures).filter_by(dose_id=dose.id).options(undefer(DoseFigures.structures))
    place = place_of(db, dose)
    found = [
        each
        for each in db.scalars(query).all()
        if place.has(db, each)
        if not each.job or (each.job.state in STANDING and not each.job.is_refiled)
    ]

    def rank(figures: DoseFigures) -> tuple[object, ...]:
        if job := figures.job:
            return True, job.series.modality == "CT", job.id
        return False, figures.approved, figures.drawn_at, figures.file_id or 0

    return sorted(found, key=rank)


def rows_of(dose: Dose, figures: Sequence[DoseFigures]) -> list[DoseRow]:
    """One for each structure and author, a clinician's first."""
    rows: dict[tuple[str, bool], DoseRow] = {}
    about = dose.series.patient.patient_id, dose.label, dose.uid, dose.notes
    for each in figures:
        is_held = bool(each.job and each.job.is_doubted)
        unsent = {s.label() for s in each.job.structures if s.is_left_out} if each.job else ()
        for exposure in (found for found in each.structures if found.roi_name not in unsent):
            key = exposure.structure, exposure.drawn_by != CLINICIAN
            if not (exposure.unchecked and key in rows and not rows[key].exposure.unchecked):
                rows[key] = DoseRow(*about, each.drawing_uid, exposure, is_held)
    return [rows[key] for key in sorted(rows)]
