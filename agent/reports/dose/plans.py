"""A patient's doses, and the figures that stand for each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from agent.archive.states import UNDECIDED, JobState
from agent.archive.tables import Dose, DoseFigures
from agent.archive.tables.dvh_types import DoseStatistics
from agent.common.structure_roles import Author
from agent.reports.dose.history import History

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


def day_of(history: History, dose: Dose) -> str:
    scan = history.scans.get(dose.id)
    return scan.scan_date if scan else dose.series.study_date


def plannings_of(history: History) -> list[Planning]:
    """The earliest first."""
    by_scan = defaultdict(list)
    for dose in history.doses:
        scan = history.scans.get(dose.id)
        by_scan[day_of(history, dose), scan.modality if scan else "", dose.frame_uid].append(dose)
    return [
        Planning(day, modality, current(doses))
        for (day, modality, _), doses in sorted(by_scan.items())
    ]


def standing_figures(history: History, dose: Dose) -> list[DoseFigures]:
    """The last has the last word: the plan's own set, then an approved one, then the later one."""
    found = [
        each
        for each in history.figures[dose.id]
        if not each.job or (each.job.state in STANDING and not each.job.is_refiled)
    ]

    def rank(figures: DoseFigures) -> tuple[object, ...]:
        if job := figures.job:
            return True, job.series_uid == dose.scan_uid, job.series.modality == "CT", job.id
        is_the_plans = figures.drawing_uid == dose.set_uid
        return False, is_the_plans, figures.approved, figures.drawn_at, figures.set_id or 0

    return sorted(found, key=rank)


def last_words(figures: Sequence[DoseFigures]) -> list[tuple[DoseFigures, DoseStatistics]]:
    """One for each structure and author, a clinician's first."""
    found: dict[tuple[str, bool], tuple[DoseFigures, DoseStatistics]] = {}
    for each in figures:
        structures = each.job.structures if each.job else []
        unsent = {structure.label() for structure in structures if structure.is_left_out}
        for statistics in each.structures:
            key = statistics.structure, statistics.drawn_by != Author.CLINICIAN
            has_checked_one = key in found and not found[key][1].unchecked
            if statistics.roi_name not in unsent and not (statistics.unchecked and has_checked_one):
                found[key] = each, statistics
    return [found[key] for key in sorted(found)]


def rows_of(dose: Dose, figures: Sequence[DoseFigures]) -> list[DoseRow]:
    return [
        DoseRow(
            patient_id=dose.series.patient.patient_id,
            dose=dose.label,
            dose_uid=dose.uid,
            dose_notes=dose.notes,
            set_uid=each.drawing_uid,
            statistics=statistics,
            held=bool(each.job and each.job.is_doubted),
        )
        for each, statistics in last_words(figures)
    ]


def trusted_figures(history: History, dose: Dose) -> dict[str, DoseStatistics]:
    """A clinician's contour comes first, then a released one. Others do not count."""
    figures = standing_figures(history, dose)
    sent = [each for each in figures if not each.job or each.job.state == JobState.RELEASED]
    found: dict[str, DoseStatistics] = {}
    for _, statistics in last_words(sent):
        if not statistics.unchecked:
            found.setdefault(statistics.structure, statistics)
    return found
