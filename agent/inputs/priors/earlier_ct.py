"""Find the earlier planning CT whose contours are propagated to a later CT."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent.archive.clinical.record import PatientRecord
from agent.archive.states import CtKind, JobState, Status
from agent.archive.tables import Series
from agent.archive.tables.json_types import PriorQuery
from agent.archive.tables.record_types import RoiSummary
from agent.common.typed_dates import dicom_date
from agent.dicom.patient_identity import issuers_agree
from agent.inputs.found import Found, LackingError
from agent.inputs.priors.planning_sets import PlanningSet, planning_sets, wait_for_sets
from pipelines.contract import Code, Finding, InputError
from pipelines.quality import hold


def find_earlier_ct(series: Series, record: PatientRecord) -> Found:
    """The latest approved set, or else the latest. Only a patient with another CT ever waits."""
    if not (record.patient_id and dicom_date(series.study_date)):
        return Found([])
    if has_another_ct(series, record):
        wait_for_sets(record)

    def when(planning: PlanningSet) -> tuple[str, str]:
        return taken_at(planning.scan, record) if planning.scan else (planning.day, "")

    sets = [each for each in planning_sets(series, record) if precedes(each, series, record)]
    sets.sort(key=lambda each: (each.stored.is_final, when(each), each.precedence))
    want, findings = PriorQuery(planned_before=series.study_date), []
    for chosen in reversed(sets):
        which = f"The contours of {chosen.day} were not carried over"
        if not chosen.scan:
            if not want.series:
                want = PriorQuery(planned_before=series.study_date, series=chosen.series_uids)
            findings.append(Finding(f"{which}: their CT is not here.", code=Code.INPUT_NOTE))
            continue
        try:
            found = chosen.found_for(series, record)
        except LackingError:
            raise
        except InputError as error:
            findings.append(hold(Code.UNUSABLE_INPUT, f"{which}. {error}"))
            continue
        if any(when(each) > when(chosen) and each.scan for each in sets[: sets.index(chosen)]):
            message = "A later CT's contours were passed over, since they are not approved."
            findings.append(Finding(message, code=Code.INPUT_NOTE))
        elsewhere = [roi for each in sets if when(each) == when(chosen) for roi in each.rois]
        if not chosen.targets:
            elsewhere += [roi for each in sets for roi in each.targets]
        findings += only_in_other_sets(chosen, elsewhere)
        return replace(found, findings=[*dict.fromkeys(findings), *found.findings], want=want)
    return Found([], [*dict.fromkeys(findings), *losses(series, record)], want=want)


def has_another_ct(series: Series, record: PatientRecord) -> bool:
    siblings = record.siblings_of(series)
    return any(
        ct.scan_date <= series.scan_date and ct not in siblings and ct.ct_kind != CtKind.DAILY
        for ct in record.scans_beside(series, "CT")
    )


def only_in_other_sets(chosen: PlanningSet, elsewhere: Sequence[RoiSummary]) -> Iterator[Finding]:
    """Organs and targets may come in sets of their own, and only one set is carried."""
    names = {roi.name for roi in elsewhere}
    if lacking := sorted(n for n in names if not any(roi.stands_for(n) for roi in chosen.drawn)):
        yield hold(
            Code.CARRIED, f"Not carried, since they are only in another set: {', '.join(lacking)}."
        )


def losses(series: Series, record: PatientRecord) -> Iterator[Finding]:
    """Where there was once something to propagate. No lesser set follows a sent one unseen."""
    if any(
        each.status == Status.REMOVED and each.is_planning_set
        for each in record.series.values()
        if each.study_date < series.study_date
        if issuers_agree(each.patient.issuer, series.patient.issuer)
    ):
        message = "Earlier contours were not carried over: retention has removed them."
        yield Finding(message, code=Code.INPUT_NOTE)
    if any(job.state == JobState.RELEASED and job.has_carried for job in record.jobs_on(series)):
        message = "A result that was released for this scan had carried contours. This has none."
        yield hold(Code.UNUSABLE_INPUT, message)


def taken_at(scan: Series, record: PatientRecord) -> tuple[str, str]:
    summary = record.summary_of(scan.uid)
    return scan.scan_date, summary.study_time if summary else ""


def precedes(planning: PlanningSet, series: Series, record: PatientRecord) -> bool:
    """Scans of one day in one frame of reference are one visit's."""
    scan = planning.scan
    if not planning.day or scan is None:
        return "" < planning.day < series.scan_date
    if (scan.frame_uid, scan.scan_date) == (series.frame_uid, series.scan_date):
        return False
    return taken_at(scan, record) < taken_at(series, record)
