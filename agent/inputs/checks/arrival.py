"""What the way in which a series arrived gives reason to wait for, or to check."""

from __future__ import annotations

import time
from collections.abc import Sequence

from agent.archive.clinical.record import PatientRecord
from agent.archive.instances.incomplete_series import REST
from agent.archive.tables import MissingPart, Series
from agent.common.clock import CLOCK
from agent.inputs.found import LackingError
from pipelines.contract import Code, Finding
from pipelines.quality import hold

WAIT_SECONDS = 600
REFILED = hold(
    Code.IDENTITY_CLASH,
    "The series first came under another patient ID, name, birth date or study. Check whose it is.",
)


def doubts_about_arrival(
    series: Series, record: PatientRecord, is_whole: bool = False
) -> list[Finding]:
    """It waits for the rest of a series, and of a sibling that a rule may prefer to it.

    If its images show that it `is_whole`, a transfer that merely ended badly does not count.
    """
    missing = [
        part
        for part in missing_parts_near(series, record)
        if not (part.series_uid == series.uid and is_whole and part.awaited == REST)
    ]
    wait_for_rest(missing, record)
    findings = findings_of([part for part in missing if part.series_uid == series.uid])
    if series.refiled:
        findings.append(REFILED)
    return findings


def missing_parts_near(series: Series, record: PatientRecord) -> list[MissingPart]:
    """Those of a series, and of its siblings of the same kind."""
    if not record.missing_parts:
        return []

    def kind_of(each: Series) -> tuple[object, object]:
        return record.fact(each, "weighting"), record.fact(each, "projection")

    alike = {each.uid for each in record.siblings_of(series) if kind_of(each) == kind_of(series)}
    return [part for part in record.missing_parts if part.series_uid in alike]


def wait_for_rest(missing: Sequence[MissingPart], record: PatientRecord) -> None:
    if not (missing and record.waits):
        return
    latest = min(missing, key=lambda each: CLOCK.age(each.noted_at))
    if (seconds := WAIT_SECONDS - CLOCK.age(latest.noted_at)) > 0:
        raise LackingError(
            f"The rest of series {latest.series_uid} is awaited. {latest.cause}",
            time.time() + seconds,
        )


def findings_of(missing: Sequence[MissingPart]) -> list[Finding]:
    return [
        hold(Code.INCOMPLETE_SCAN, f"The scan may be incomplete. {cause} Send the series again.")
        for cause in dict.fromkeys(each.cause for each in missing)
    ]
