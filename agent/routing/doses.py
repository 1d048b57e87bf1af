"""Decide which whole doses a patient has, which scan each is on, and whose figures are due."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy import select

from agent.archive import audit
from agent.archive.clinical.anatomy import UNPLACED, DosePlace, place_of
from agent.archive.clinical.copies import content_of, latest_copies
from agent.archive.clinical.doses import drop_doses, scans_in, source_name, sources_of
from agent.archive.clinical.plans import reconcile_plans
from agent.archive.clinical.record import PatientRecord
from agent.archive.clinical.rt_objects import RtObjects
from agent.archive.clinical.sets import drawn_at
from agent.archive.states import Status
from agent.archive.tables import Dose, DoseFigures, RtObject
from agent.common.hashing import digest
from agent.dicom import reg
from agent.dicom.dose.attributes import RECORD
from agent.dicom.dose.summation import PlanDose, SpareError
from agent.routing.verdicts import Verdict, refusal
from pipelines.contract import InputError

# What can change while a dose's content does not, as when its plan arrives.
CIRCUMSTANCES = (
    *("patient_key", "file_id", "files", "label", "notes", "scan_uid", "set_uid"),
    *("fraction_group", "approval", "is_treatment", "is_in_doubt"),
)


def reconcile_doses(record: PatientRecord, objects: RtObjects) -> dict[str, list[Verdict]]:
    """Returns the verdicts on each series of plans, doses, records or registrations."""
    db = record.db
    query = select(Dose).where(Dose.series_uid.in_(record.series)).order_by(Dose.id)
    known = {(each.series_uid, each.uid): each for each in db.scalars(query)}
    doses: dict[RtObject, Dose] = {}
    for whole in objects.assembly.doses:
        first = objects.dose_files[whole.first]
        dose = dose_of(whole, objects, record)
        doses[first] = keep_dose(record, dose, known.pop((first.series_uid, first.uid), None))

    # An earlier release's retention may have left figures of a dose that the record never saw.
    seen = {(each.series_uid, each.uid) for each in record.rt_objects}
    rejected = {uid for uid, copy in objects.latest.items() if copy.is_rejected}
    unseen = [d for key, d in known.items() if key not in seen and rejected.isdisjoint(d.plan_uids)]
    drop_doses(db, [each for each in known.values() if each not in unseen])
    for dose in (*doses.values(), *unseen):
        reconcile_figures(record, dose)
    reconcile_plans(record, objects)
    return verdicts_on_objects(record, objects, doses)


def dose_of(whole: PlanDose, objects: RtObjects, record: PatientRecord) -> Dose:
    """A dose that is made of several files belongs to the series of its first."""
    rows = [objects.dose_files[file] for file in whole.files]
    first = rows[0]
    others = [objects.dose_files[file] for other in whole.others for file in other.files]
    place = place_in_record(whole, objects, record)
    has_files = all(row.file_id for row in rows)
    return Dose(
        series_uid=first.series_uid,
        uid=whole.uid,
        patient_key=first.series.patient_key,
        file_id=first.file_id if has_files else None,
        files=sorted(row.file_id for row in (*rows, *others) if row.file_id),
        mark=digest(sorted(row.digest for row in rows)),
        frame_uid=whole.first.frame_uid,
        scan_uid=place.scan_uid,
        set_uid=place.set_uid,
        label=whole.label,
        plan_uids=list(whole.first.plan_uids),
        summation=whole.first.summation,
        dose_type=whole.first.kind,
        fraction_group=whole.group,
        approval=whole.plan.approval if whole.plan else "",
        is_treatment=whole.is_treatment,
        made_at=drawn_at(first),
        notes=[*whole.notes, UNPLACED] if place.is_in_doubt else whole.notes,
        is_in_doubt=place.is_in_doubt or whole.may_be_one_fraction,
    )


def place_in_record(whole: PlanDose, objects: RtObjects, record: PatientRecord) -> DosePlace:
    first, sets = whole.first, latest_copies(record.sets)
    named = [plan.set_uid for plan in objects.plans if plan.uid in first.plan_uids]
    plans_sets = [sets[uid] for uid in sorted(named) if uid in sets]
    scans = list(scans_in(record, first.frame_uid, first.person).values())
    return place_of(first.frame_uid, objects.dose_files[first].series.study_uid, plans_sets, scans)


def keep_dose(record: PatientRecord, dose: Dose, known: Dose | None) -> Dose:
    if known and known.mark == dose.mark:
        if known.problem and record.is_just_read(known.series):  # sending it again tries anew
            known.problem, known.due = None, True
        for column in CIRCUMSTANCES:
            setattr(known, column, getattr(dose, column))
        return known
    drop_doses(record.db, [known] if known else [])
    record.db.add(dose)
    record.db.flush()
    audit.record(record.db, audit.DOSE_STORED, audit.NODE, dose.series, dose=dose.uid)
    return dose


def reconcile_figures(record: PatientRecord, dose: Dose) -> None:
    """Those that no longer hold go at once. The dose process computes those that are lacking."""
    sources = {each.name: each for each in sources_of(record, dose)}
    sets = {each.id: each for each in record.sets}
    in_record = {source_name(each) for each in record.sets}
    latest = latest_copies(record.sets)
    marks = {}
    for figures in record.db.scalars(select(DoseFigures).filter_by(dose_id=dose.id)).all():
        source = sources.get(figures.source)
        if source and source.stored:
            measured = sets.get(figures.set_id or 0, source.stored)
            holds = content_of(measured) == content_of(source.stored)
        elif source or figures.job_id or figures.source in in_record:
            holds = source is not None
        else:  # of a set that an earlier release's retention removed
            holds = figures.drawing_uid not in latest
        if holds:
            marks[figures.source] = figures.mark
        else:
            record.db.delete(figures)
    is_lacking = any(
        each.has_file and marks.get(name) != each.mark for name, each in sources.items()
    )
    if is_lacking and dose.file_id and not dose.problem:
        dose.due = True


def verdicts_on_objects(
    record: PatientRecord, objects: RtObjects, doses: Mapping[RtObject, Dose]
) -> dict[str, list[Verdict]]:
    refused = {objects.dose_files[file]: error for file, error in objects.assembly.refused.items()}
    frames = {row: sorted(each.matrices) for each, row in objects.registrations}
    verdicts = defaultdict(list)
    for row in (each for each in record.rt_objects if each.current_file):
        store = "registration" if row.series.modality == reg.MODALITY else "dose"
        error, dose = refused.get(row), doses.get(row)
        if row.fault:
            error = row.fault.as_error()
        elif objects.latest[row.uid] is not row:
            error = SpareError("Another copy of it was reviewed later, and counts instead.")
        elif dose and dose.problem:
            error = InputError(dose.problem)

        status, reason = Status.DOSE, "It is kept as part of a dose."
        if row in frames:
            status, named = Status.REGISTRATION, ", ".join(frames[row])
            reason = (
                "It is the starting point for carrying contours between the frames of reference "
                f"{named}."
            )
        elif row.series.modality == RECORD:
            reason = "It counts towards the fractions that were given of its plan."
        elif dose:
            reason = " ".join(
                ["Structures in its frame of reference get dose figures.", *dose.notes]
            )
        for rule in record.rules_that_store(row.series, store):
            verdict = Verdict(rule, status, [reason], row.file_id)
            verdicts[row.series_uid].append(refusal(rule, error, row.file_id) if error else verdict)
    return verdicts
