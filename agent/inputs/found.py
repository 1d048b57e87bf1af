"""What the search for a pipeline's input can end in."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agent.archive.tables import Instance
from agent.archive.tables.json_types import PriorQuery
from agent.inputs.catalogue import SeriesView
from pipelines.contract import Code, Finding, InputError

ARRIVAL_SECONDS = 60  # the other series wakes it sooner, when it settles


class LackingError(InputError):
    """Something that may yet arrive. The series is routed again when more of its patient does."""

    code = Code.INPUT_AWAITED

    def __init__(
        self, message: str, until: float | None = None, want: PriorQuery | None = None
    ) -> None:
        """At the time `until` it is routed again even if nothing has. Such a wait ends no work."""
        super().__init__(message)
        self.until, self.want = until, want


class StillArrivingError(LackingError):
    """Another series that is needed has not settled. That passes by itself."""

    def __init__(self, message: str) -> None:
        super().__init__(message, time.time() + ARRIVAL_SECONDS)


class InapplicableError(InputError):
    """Nothing is wrong with the series, but the rule is not meant for it."""

    code = Code.INAPPLICABLE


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
    subjects: Sequence[SeriesView] = ()
    content: object = None
    want: PriorQuery | None = None
