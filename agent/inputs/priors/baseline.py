"""Find the baseline for a follow-up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sqlalchemy import select

from agent.archive.clinical.baselines import baselines_of, in_use
from agent.archive.clinical.record import PatientRecord
from agent.archive.states import Status
from agent.archive.tables import BaselineRecord, Instance, Series, StoredSet
from agent.archive.tables.json_types import PriorQuery
from agent.archive.tables.record_types import VolumeSummary
from agent.common.typed_dates import dicom_date
from agent.dicom.structures.structure_set import MODALITIES
from agent.inputs.checks.arrival import doubts_about_arrival
from agent.inputs.found import (
    Found,
    InapplicableError,
    LackingError,
    content_of,
    wait_for_arrivals,
)
from pipelines.contract import Code, Finding, InputError
from pipelines.quality import hold

SEND_T2 = "Draw the glands on the T2 MRI from before treatment, and send both."
EXPORT_WITH_IT = "Export it with one."


class NoBaselineError(LackingError):
    pass


def find_baseline(series: Series, record: PatientRecord) -> Found:
    if not record.patient_id:
        raise InputError(f"It has no PatientID, so its baseline cannot be found. {EXPORT_WITH_IT}")
    baselines = baselines_of(record.db, series.patient_key)
    baseline = in_use(baselines)
    if baseline is None:
        raise lack_of_a_baseline(series, baselines, record)
    scan = baseline.scan
    require_a_later_visit(series, baseline)
    wait_for_arrivals(record, [scan, *record.of_modality(*MODALITIES)])

    stored = next((each for each in record.sets if each.id == baseline.set_id), None)
    if not (stored and stored.glands):
        raise InputError(f"The structure set of baseline {baseline.id} is unusable. Send it again.")
    glands = [roi for roi in stored.rois if roi.is_gland and roi.frame_uid == scan.frame_uid]
    volume = record.volume_under(scan, glands)
    images = record.files_of(scan, volume.files)
    set_file = record.db.get_one(Instance, baseline.drawing_id)

    doubts: list[str] = []
    is_misread = bool(stored.glands.doubts) and not baseline.chosen
    if is_misread:
        mend = f"To use the baseline as it is: contourd baselines choose {baseline.id}."
        doubts += [*stored.glands.doubts, mend]
    if not baseline.chosen:
        doubts += rival_sets(baseline, baselines, set_file, record)
    if any(file.changed for file in images):
        doubts.append("The baseline's images were sent again under their UIDs with other content.")
    findings = [
        hold(Code.IDENTITY_CLASH, f"The patient's {each} differs from the baseline's.")
        for each in series.person.differences_from(scan.person)
    ]
    findings += [hold(Code.BASELINE_DOUBTED, doubt) for doubt in doubts]
    findings += doubts_about_arrival(scan, record)
    findings += notes_on(baseline, stored)

    files, content = [set_file, *images], None
    if is_misread or not stored.glands.is_verbatim:  # the same files, read otherwise, are new work
        content = [content_of(files), baseline.digest, is_misread]
    summary = record.sound_summary_of(series)
    likeness = max(likeness_of(each, volume) for each in summary.variants())
    return Found(files, findings, {"like_baseline": likeness}, content=content)


def require_a_later_visit(series: Series, baseline: BaselineRecord) -> None:
    scan = baseline.scan
    which = f"baseline {baseline.id}, of {dicom_date(scan.study_date)}"
    if series.study_uid == scan.study_uid:
        raise InapplicableError(
            f"It belongs to the visit of {which}, from which change is measured. Nothing needs to "
            "be done."
        )
    if not (day := dicom_date(series.study_date)):
        raise InputError(
            f"It has no StudyDate, so it cannot be shown to follow {which}. {EXPORT_WITH_IT}"
        )
    if series.study_date <= scan.study_date:
        raise InapplicableError(
            f"Its study, of {day}, is not later than {which}. To measure change from this scan "
            "instead, draw the glands on it and send them. If its date is wrong, correct that."
        )


def lack_of_a_baseline(
    series: Series, baselines: Sequence[BaselineRecord], record: PatientRecord
) -> LackingError:
    if drafts := [each for each in baselines if each.superseded and not each.retired]:
        return NoBaselineError(
            "No baseline yet: the glands are in a draft, and the approved set on that scan has "
            f"none. Send an approved set with them, or: contourd baselines choose {drafts[-1].id}."
        )
    of_this_id = select(BaselineRecord).join(Series).where(record.of_patient)
    if others := record.db.scalars(of_this_id.where(~BaselineRecord.retired)).all():
        return LackingError(why_not_its_own(series, min(others, key=lambda each: each.id)))
    want = PriorQuery(drawn_before=series.study_date) if dicom_date(series.study_date) else None
    return NoBaselineError(f"No baseline yet. {SEND_T2}", want=want)


def why_not_its_own(series: Series, baseline: BaselineRecord) -> str:
    """It quotes no name or date. They may be another person's, and must go with their erasure."""
    own, other = series.person, baseline.scan.person
    theirs, its = (f"'{each.issuer}'" if each.issuer else "none" for each in (other, own))
    cause = (
        f"No baseline yet: baseline {baseline.id} has this PatientID, but another issuer "
        f"(IssuerOfPatientID). The baseline has {theirs}, and this scan has {its}."
    )
    if differences := " and ".join(own.differences_from(other)):
        cause += f" They also differ in the patient's {differences}."
    return (
        f"{cause} If both are one patient's, correct this scan's header and send it again. If not, "
        "draw the glands on this patient's T2 from before treatment, and send both."
    )


def notes_on(baseline: BaselineRecord, stored: StoredSet) -> Iterator[Finding]:
    in_frame = (roi for roi in stored.rois if roi.frame_uid == baseline.scan.frame_uid)
    drawn = {roi.standard or "" for roi in in_frame if roi.is_gland}
    if left_out := drawn - baseline.volumes.keys():
        names = ", ".join(sorted(left_out))
        yield Finding(f"The baseline's {names} is left out: AUTOMATIC and unapproved.")
    if baseline.carried:
        yield Finding("The baseline's glands were carried over from a planning CT.")


def rival_sets(
    baseline: BaselineRecord,
    baselines: Sequence[BaselineRecord],
    set_file: Instance,
    record: PatientRecord,
) -> Iterator[str]:
    """Signs that the set in use is not all that the clinician meant. Choosing it settles them."""
    mend = (
        "Send one set with every gland, or confirm this one: contourd baselines choose "
        f"{baseline.id}."
    )
    earlier = [
        each
        for each in baselines
        if each.series_uid == baseline.series_uid and each.drawn_at <= baseline.drawn_at
        if not (each.retired or each.carried or each.superseded)
    ]
    if dropped := {name for each in earlier for name in each.volumes} - baseline.volumes.keys():
        yield f"The baseline lacks {', '.join(sorted(dropped))}, which an earlier set has. {mend}"
    if any(
        each.status == Status.UNUSABLE and each.last_arrival > set_file.received_at
        for each in record.of_modality(*MODALITIES)
        if each.study_uid == baseline.scan.study_uid
    ):
        yield f"A later structure set for the baseline's study was unusable. {mend}"


def likeness_of(volume: VolumeSummary, baseline: VolumeSummary) -> float:
    """Higher for the image that is more like the baseline, by what matters most first."""

    def same(fact: str, default: object = None) -> bool:
        return volume.facts.get(fact, default) == baseline.facts.get(fact, default)

    is_odd_part = volume.facts.get("dixon") in ("fat", "opposed") and not same("dixon")
    likeness = -min(abs(volume.echo_time - baseline.echo_time) / 200, 0.9)
    if not is_odd_part:
        likeness += 8
    if same("fat_suppressed", False):
        likeness += 4
    if same("plane"):
        likeness += 2
    return round(likeness, 1)
