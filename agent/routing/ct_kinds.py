"""Tell a planning CT from a patient's other CTs."""

from __future__ import annotations

from collections.abc import Sequence

from agent.archive.clinical.record import PatientRecord
from agent.archive.states import CtKind
from agent.archive.tables import Series
from agent.archive.tables.record_types import ScanSummary
from agent.common.structure_roles import Author
from agent.inputs.found import InapplicableError
from agent.reports.listings.scanners import mend_for
from pipelines.contract import Code

EMISSION_MODALITIES = ("PT", "NM")


class NoPlanningCtError(InapplicableError):
    code = Code.NOT_A_PLANNING_CT


def classify_cts(record: PatientRecord) -> None:
    with_plan, with_target = set(), set()
    for stored in (each for each in record.sets if each.counts):
        if stored.is_in_a_plan:
            with_plan.add(record.scan_under(stored, stored.rois))
        for roi in stored.rois:
            if roi.is_target and stored.authors[roi.number] is Author.CLINICIAN:
                with_target.add(stored.scans.get(roi.number))
    for series in record.series.values():
        if series.modality == "CT" and (summary := record.summary_of(series.uid)):
            is_in_use = series.uid in with_plan | with_target
            series.ct_kind = kind_of(series, summary, is_in_use, record)
            series.has_plan = series.uid in with_plan and series.ct_kind == CtKind.PLANNING


def kind_of(series: Series, summary: ScanSummary, is_in_use: bool, record: PatientRecord) -> CtKind:
    """A daily image stays one, though the plan's targets are copied onto it."""
    if summary.facts.get("cone_beam") is True:
        return CtKind.DAILY
    if summary.is_simulator or is_in_use:
        return CtKind.PLANNING
    if summary.names_emission or has_emission_series(series, record):
        return CtKind.EMISSION
    return CtKind.PLANNING if summary.is_simulator is None else CtKind.OTHER


def has_emission_series(ct: Series, record: PatientRecord) -> bool:
    """Another day's PET has its frame only because a planning system has resampled it."""
    return any(
        each.frame_uid == ct.frame_uid and each.study_date == ct.scan_date
        for each in record.series.values()
        if each.modality in EMISSION_MODALITIES and each.frame_uid
    )


def require_a_planning_ct(series: Series, simulators: Sequence[str]) -> None:
    """Daily images are left to the rule's own conditions, so that a site can have them drawn on."""
    if series.ct_kind not in (CtKind.EMISSION, CtKind.OTHER):
        return
    if series.ct_kind == CtKind.EMISSION:
        cause = "It is part of a PET/CT or SPECT/CT, and not a planning CT."
    else:
        cause = "Its scanner is not among the simulators, so it is not a planning CT."
    raise NoPlanningCtError(f"{cause} {mend_for(series.scanner, simulators)}")
