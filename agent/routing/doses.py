"""Decide from their headers what a series' doses and plans are good for."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import select

from agent.archive.clinical.doses import person_of
from agent.archive.states import Status
from agent.archive.store import keys_for_patient_id
from agent.archive.tables import Dose, Instance, Series
from agent.common.hashing import digest
from agent.dicom.dose.rtdose import DOSE, PLAN, NoGridError
from agent.dicom.dose.summation import IncompleteError, PlanDose, SpareError, assemble, person_in
from agent.dicom.files import Header
from agent.inputs.catalogue import Catalogue, SeriesView
from agent.routing.verdicts import Verdict
from pipelines.contract import Code, InputError

STATUSES = {
    IncompleteError: Status.WAITING,
    SpareError: Status.PASSED_OVER,
    NoGridError: Status.NO_MATCH,
}
MIXED = InputError("Its series has also come under another patient. Export it again.")


def appraise_doses(rule: str, view: SeriesView, catalogue: Catalogue) -> Iterator[Verdict]:
    """A dose that is made of several files belongs to the series of its first."""
    if view.row.modality not in (DOSE, PLAN):
        yield Verdict(rule, Status.NO_MATCH, ["It is no RTDOSE or RTPLAN."], code=Code.INAPPLICABLE)
        return
    files = files_near(view, catalogue)
    assembly = assemble(files)
    with catalogue.archive.reading() as db:
        failed = select(Dose.mark, Dose.problem).filter_by(series_uid=view.uid)
        problems = dict(db.execute(failed).all())
    leads = {course.first.header: course for course in assembly.courses}
    for header, file in view.instances.items():
        if error := assembly.refused.get(header) if header in files else MIXED:
            status = STATUSES.get(type(error), Status.UNUSABLE)
            code = Code.INAPPLICABLE if status is Status.NO_MATCH else error.code
            yield Verdict(rule, status, [str(error)], file.id, code=code)
        elif course := leads.get(header):
            dose = dose_of(course, files, view.row)
            if problem := problems.get(dose.mark):
                code = Code.UNUSABLE_INPUT
                yield Verdict(rule, Status.UNUSABLE, [problem], file.id, code=code, dose=dose)
            else:
                said = " ".join(["Structures in its frame of reference get figures.", *dose.notes])
                yield Verdict(rule, Status.DOSE, [said], file.id, dose=dose)
        else:
            said = "It is kept as part of a dose."
            yield Verdict(rule, Status.DOSE, [said], file.id)


def files_near(view: SeriesView, catalogue: Catalogue) -> dict[Header, Instance]:
    """With the patient's plans and the other doses in its frame, in order of arrival."""
    views = [view]
    if view.row.modality == DOSE:
        beside = (Series.modality == DOSE) & (Series.frame_uid == view.row.frame_uid)
        theirs = Series.patient_key.in_(keys_for_patient_id(view.row.patient.patient_id))
        views += catalogue.where(theirs, beside | (Series.modality == PLAN), Series.uid != view.uid)
    files = [
        (header, file)
        for each in views
        for header, file in each.instances.items()
        if person_of(each.row).may_be(person_in(header.dataset))
    ]
    return dict(sorted(files, key=lambda pair: pair[1].id))


def dose_of(course: PlanDose, files: dict[Header, Instance], series: Series) -> Dose:
    first, lead = course.first, files[course.first.header]
    return Dose(
        series_uid=series.uid,
        uid=course.uid,
        patient_key=series.patient_key,
        file_id=lead.id,
        files=sorted(files[header].id for header in course.headers),
        mark=digest(sorted(files[f.header].digest for volume in course.volumes for f in volume)),
        frame_uid=first.frame_uid,
        label=course.label,
        plan_uids=list(first.plan_uids),
        summation=first.summation,
        dose_type=first.kind,
        fraction_group=course.group,
        approval=course.plan.approval if course.plan else "",
        is_treatment=course.is_treatment,
        made_at=first.stamp or f"{datetime.fromtimestamp(lead.received_at):%Y%m%d%H%M%S}",
        notes=course.notes,
    )
