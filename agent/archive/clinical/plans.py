"""Keep a row for each of a patient's plans, with the fractions that its records tell of."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select

from agent.archive.clinical.record import PatientRecord
from agent.archive.clinical.rt_objects import RtObjects
from agent.archive.tables import PlanFractions, Series
from agent.dicom.dose.rtplan import RTPlan
from agent.dicom.dose.treatment_records import TreatmentRecord, fractions_given
from pipelines.contract import InputError


def reconcile_plans(record: PatientRecord, objects: RtObjects) -> None:
    """A plan that has not come is known from a dose or a record that names it."""
    plans = {plan.uid: plan for plan in objects.plans}
    records = defaultdict(list)
    series: dict[str, Series] = {}
    for treatment, row in objects.treatment_records.items():
        records[treatment.plan_uid].append(treatment)
        series.setdefault(treatment.plan_uid, row.series)
    for file, row in objects.dose_files.items():
        series |= dict.fromkeys(file.plan_uids, row.series)
    series |= {plan.uid: row.series for plan, row in objects.plans.items()}

    query = select(PlanFractions).where(PlanFractions.patient_key.in_(record.keys))
    stale = {(each.patient_key, each.uid): each for each in record.db.scalars(query)}
    for uid, source in series.items():
        stale.pop((source.patient_key, uid), None)
        record.db.merge(row_of(uid, source, plans.get(uid), records[uid]))
    for each in stale.values():
        record.db.delete(each)


def row_of(
    uid: str, series: Series, plan: RTPlan | None, records: Sequence[TreatmentRecord]
) -> PlanFractions:
    given, problem = None, ""
    if not all(each.person.may_be(series.person) for each in records):
        problem = "A record of it names another patient, by issuer, name or birth date."
    elif any(each.deliveries for each in records):
        try:
            given = fractions_given(plan, records)
        except InputError as error:
            problem = str(error)
    return PlanFractions(
        patient_key=series.patient_key,
        uid=uid,
        series_uid=series.uid,
        label=plan.label if plan else "",
        approval=plan.approval if plan else "",
        is_verification=bool(plan and plan.is_verification),
        has_unequal_groups=bool(plan and plan.has_unequal_groups),
        planned=plan.fractions if plan else None,
        given=given,
        numbers=sorted({d.fraction for each in records for d in each.deliveries if d.fraction}),
        problem=problem,
    )
