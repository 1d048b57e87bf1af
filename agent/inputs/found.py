"""What the search for a pipeline's input can end in."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from agent.archive.clinical.record import PatientRecord
from agent.archive.tables import Instance, Series
from agent.archive.tables.json_types import PriorQuery
from pipelines.contract import Code, Finding, InputError

MOST_NAMES = 6
ARRIVAL_SECONDS = 60  # the other series ends the wait sooner, when it settles


class LackingError(InputError):
    """Something that may yet arrive."""

    code = Code.INPUT_AWAITED

    def __init__(
        self, message: str, until: float | None = None, want: PriorQuery | None = None
    ) -> None:
        """At the time `until` it is looked for again. Such a wait ends no work."""
        super().__init__(message)
        self.until, self.want = until, want


class StillArrivingError(LackingError):
    """Another series that may be needed has not settled. That passes by itself."""


class InapplicableError(InputError):
    """Nothing is wrong with the series, but the rule is not meant for it."""

    code = Code.INAPPLICABLE


class OtherUseError(InapplicableError):
    """The object is plainly meant for another use, so another rule's cause tells more."""


def named(series: Series) -> str:
    """As a scanner or a PACS lists it, and by its UID."""
    return f"'{series.description}' ({series.uid})" if series.description else series.uid


def how_to_rename(roi_names: Sequence[str]) -> str:
    names = ", ".join(f"'{name}'" for name in roi_names[:MOST_NAMES])
    if len(roi_names) > MOST_NAMES:
        names += f" or another of its {len(roi_names)} ROIs"
    return f"If {names} is one, rename it or add it to [aliases], and send the set again."


def wait_for_arrivals(record: PatientRecord, among: Iterable[Series]) -> None:
    """So that what is sent together makes one result."""
    for series in among:
        if record.waits and record.is_arriving(series):
            message = f"The patient's {series.modality} series {named(series)} is still arriving."
            raise StillArrivingError(message, time.time() + ARRIVAL_SECONDS)


@dataclass(frozen=True)
class Found:
    """The files for one input.

    `facts` are those that only this input can tell; a rule's `prefer` may use them. `subjects` are
    the series that together are the matched one, led by the one that the job is filed under.
    `content` stands for the files in the job's identity. `want` is what a PACS may have that would
    change it.
    """

    files: Sequence[Instance]
    findings: Sequence[Finding] = ()
    facts: Mapping[str, float] = field(default_factory=dict)
    subjects: Sequence[Series] = ()
    content: object = None
    want: PriorQuery | None = None


def content_of(files: Iterable[Instance]) -> list[tuple[str, str]]:
    return sorted((file.sop_uid, file.digest) for file in files)
