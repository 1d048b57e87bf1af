"""What the reports on volume and dose need of some patients, loaded with a few queries in all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Text, cast, select
from sqlalchemy.orm import Session, contains_eager, defer, joinedload, lazyload
from sqlalchemy.orm.attributes import set_committed_value

from agent.archive.states import UNDECIDED, JobState, Status
from agent.archive.tables import (
    BaselineRecord,
    Dose,
    DoseFigures,
    Job,
    Patient,
    PlanFractions,
    Review,
    Series,
)
from agent.archive.tables.dvh_types import DoseStatistics

COMPUTED = (*UNDECIDED, JobState.RELEASED, JobState.REJECTED)
# Put so, or SQLite would go by the index of states, through every patient's jobs.
HAS_RESULT = Job.state.not_in([each for each in JobState if each not in COMPUTED])
STATISTICS = TypeAdapter(list[DoseStatistics])
AT_ONCE = 100  # patients
# A table needs none of these, and whoever does gets them on asking.
LEAN_JOB = (
    *map(defer, (Job.input_findings, Job.result_findings, Job.release_findings)),
    *map(defer, (Job.clashes, Job.digests)),
    lazyload(Job.patient),
    joinedload(Job.series).defer(Series.verdicts).defer(Series.peers).lazyload(Series.patient),
)


@dataclass
class History:
    """One person's, under their main `key`. It lasts for one session.

    `jobs` are those that have a result, and `rulings` what clinicians made of each one's
    structures. `scans` has the scan of each dose, if that has come, and `figures` its figures.
    `identities` are the names and accession numbers in the person's series.
    """

    key: str
    patient_id: str
    jobs: list[Job] = field(default_factory=list)
    rulings: dict[int, dict[str, str]] = field(default_factory=dict)
    baselines: list[BaselineRecord] = field(default_factory=list)
    doses: list[Dose] = field(default_factory=list)
    scans: dict[int, Series] = field(default_factory=dict)
    figures: dict[int, list[DoseFigures]] = field(default_factory=dict)
    plans: list[PlanFractions] = field(default_factory=list)
    planned_days: list[str] = field(default_factory=list)
    identities: list[tuple[str, str]] = field(default_factory=list)
    has_unused_dose: bool = False
    has_unused_record: bool = False

    @property
    def released(self) -> list[Job]:
        return [job for job in self.jobs if job.state == JobState.RELEASED]


def history_of(db: Session, key: str) -> History:
    return next(histories_of(db, [db.get_one(Patient, key)]))


def histories_of(db: Session, patients: Collection[Patient]) -> Iterator[History]:
    """By each one's random key, which gives away neither who they are nor when they came."""
    ids = {each.main_key: each.patient_id for each in patients}
    keys = sorted(ids)
    for start in range(0, len(keys), AT_ONCE):
        wanted = keys[start : start + AT_ONCE]
        by_key = load(db, {ids[key] for key in wanted})
        yield from (by_key[key] for key in wanted)


def load(db: Session, patient_ids: Collection[str]) -> dict[str, History]:
    """By each key of these IDs. One person may have several, and one ID several people."""
    patients = db.scalars(select(Patient).where(Patient.patient_id.in_(patient_ids))).all()
    people = {each.main_key: History(each.main_key, each.patient_id) for each in patients}
    by_key = {each.key: people[each.main_key] for each in patients}
    keys = list(by_key)

    computed = Job.patient_key.in_(keys), HAS_RESULT
    for job in db.scalars(select(Job).where(*computed).options(*LEAN_JOB).order_by(Job.id)):
        if not job.is_refiled:
            by_key[job.patient_key].jobs.append(job)
    reviews = select(Job.patient_key, Job.id, Review.structure, Review.ruling).join(Review.job)
    for key, job_id, structure, ruling in db.execute(reviews.where(*computed)):
        by_key[key].rulings.setdefault(job_id, {})[structure] = ruling

    of_them = Series.patient_key.in_(keys)
    baselines = select(BaselineRecord).join(Series).options(contains_eager(BaselineRecord.scan))
    baselines = baselines.where(of_them).order_by(BaselineRecord.drawn_at, BaselineRecord.id)
    for baseline in db.scalars(baselines):
        by_key[baseline.scan.patient_key].baselines.append(baseline)
    planned = select(Series.patient_key, Series.scan_date).where(of_them, Series.has_plan)
    for key, day in db.execute(planned):
        by_key[key].planned_days.append(day)
    names = select(Series.patient_key, Series.patient_name, Series.accession).where(of_them)
    for key, name, accession in db.execute(names.distinct()):
        by_key[key].identities.append((name, accession))

    load_doses(db, by_key)
    load_plans(db, by_key)
    return by_key


def load_doses(db: Session, by_key: Mapping[str, History]) -> None:
    """A dose is the patient's whose scan it is on, whatever its own issuer."""
    of_them = Dose.patient_key.in_(list(by_key))
    figures = defaultdict(list)
    query = select(DoseFigures, cast(DoseFigures.structures, Text)).join(Dose).where(of_them)
    for each, structures in db.execute(query):
        # Far faster than the column's own way, which is still taken for text that is no Unicode.
        with suppress(ValidationError):
            set_committed_value(each, "structures", STATISTICS.validate_json(structures))
        figures[each.dose_id].append(each)
    named = select(Series).where(Series.uid.in_(select(Dose.scan_uid).where(of_them)))
    scans = {each.uid: each for each in db.scalars(named)}
    for dose in db.scalars(select(Dose).where(of_them).order_by(Dose.id)):
        history, scan = by_key[dose.patient_key], scans.get(dose.scan_uid)
        # The series that it names may have just been sent again as another patient's.
        if scan and scan.patient.patient_id == history.patient_id:
            history = by_key[scan.patient_key]
            history.scans[dose.id] = scan
        history.doses.append(dose)
        history.figures[dose.id] = figures[dose.id]

    stuck = Series.modality == "RTDOSE", Series.status.in_((Status.WAITING, Status.UNUSABLE))
    keys = db.scalars(
        select(Series.patient_key).where(Series.patient_key.in_(list(by_key)), *stuck)
    )
    patient_ids = {by_key[key].patient_id for key in keys}
    for history in by_key.values():
        history.has_unused_dose = history.patient_id in patient_ids


def load_plans(db: Session, by_key: Mapping[str, History]) -> None:
    """A plan goes with its dose. One that has none may be that of anyone with its PatientID."""
    namesakes: dict[str, dict[str, History]] = defaultdict(dict)
    for history in by_key.values():
        namesakes[history.patient_id][history.key] = history
    for plan in db.scalars(
        select(PlanFractions).where(PlanFractions.patient_key.in_(list(by_key)))
    ):
        own = by_key[plan.patient_key]
        people = list(namesakes[own.patient_id].values())
        dosed = [each for each in people if any(plan.uid in d.plan_uids for d in each.doses)]
        for history in dosed or ([own] if own.doses else people):
            history.plans.append(plan)

    unused = Series.modality == "RTRECORD", Series.status.in_((Status.UNUSABLE, Status.NO_MATCH))
    of_them = Series.patient_key.in_(list(by_key))
    for key in db.scalars(select(Series.patient_key).where(of_them, *unused)):
        for history in namesakes[by_key[key].patient_id].values():
            history.has_unused_record = True
