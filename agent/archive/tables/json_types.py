"""The types of the index's columns. A record's field that older rows lack has a default."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from pydantic import Field, TypeAdapter
from sqlalchemy import JSON, Dialect, String, TypeDecorator

from agent.common.record import Record
from agent.common.structure_names import Colour, colour_of, partial_name, standard_name
from agent.common.structure_roles import TARGETS
from pipelines.contract import Code

CARRIED, DERIVED = "(carried)", "(derived)"  # no model or rule has such a name
NO_RULE_FOR_IT = 1000  # the distance of a rule for another modality, or of one that is off as well
UNSAID: Any = Field(default=None, exclude_if=lambda value: value is None)


class StructureSummary(Record):
    """A structure of a result, without its mask. `released` is set when the result is.

    `source` is the version of the model that drew it, or of a pipeline that joined the set,
    `CARRIED` or `DERIVED`. With none, it is the job's pipeline as a whole.

    A derived one is `made_from` these structures, directly or through others. If a person leaves
    one of them out, it is `emptied`: its contours are not released, and it goes as an empty ROI.

    A propagated organ that took the template's name has the clinician's as its `earlier_name`.
    """

    name: str
    role: str
    cut: bool
    cm3: float
    baseline_cm3: float | None = None
    released: bool | None = UNSAID
    source: str | None = UNSAID
    colour: Colour | None = UNSAID
    open_ended: bool | None = UNSAID
    change_margin: float | None = UNSAID
    made_from: tuple[str, ...] | None = UNSAID
    emptied: bool | None = UNSAID
    earlier_name: str | None = UNSAID

    @property
    def is_propagated_target(self) -> bool:
        return self.source == CARRIED and self.role in TARGETS

    @property
    def change_from_cm3(self) -> float | None:
        """The volume that its change is shown against.

        A propagated target has none: its outline follows the anatomy, and not the tumour.
        """
        return None if self.is_propagated_target else self.baseline_cm3

    @property
    def operands(self) -> tuple[str, ...]:
        return self.made_from or ()

    @property
    def is_judged(self) -> bool:
        """Whether edits to it tell of a clinician. A planning system remakes the others.

        An empty ROI has no outline to edit.
        """
        return bool(self.cm3) and self.source != DERIVED and self.role != "EXTERNAL"

    @property
    def is_compact(self) -> bool:
        """Whether a close view should take it in."""
        return self.is_judged and not self.open_ended

    @property
    def untyped_name(self) -> str:
        """For the audit trail. A clinician may have typed the patient's name into an ROI's."""
        if self.source != CARRIED:
            return self.name
        return standard_name(self.name) or f"{self.role} {CARRIED}"

    @property
    def is_left_out(self) -> bool:
        return self.released is False

    @property
    def is_declined(self) -> bool:
        """Whether a person left this very structure out."""
        return self.is_left_out and not self.emptied

    def lacks(self, left_out: Collection[str]) -> list[str]:
        """Those among the `left_out` that its contours are made from.

        An earlier release did not store what that is, so there it may be any of them.
        """
        if self.source != DERIVED or not self.cm3 or self.name in left_out:
            return []
        return sorted(name for name in left_out if self.made_from is None or name in self.made_from)

    @property
    def shade(self) -> str:
        return "#{:02x}{:02x}{:02x}".format(*self.colour or colour_of(self.name))

    def label(self, mapped: str | None = None) -> str:
        return partial_name(mapped or self.name) if self.cut else mapped or self.name


class Guest(Record):
    """Another rule's work within a job. `identity` is that of the rule's own job."""

    pipeline: str
    identity: str


class Provenance(Record):
    """How a job was computed: the pipeline's version, its models, and the input drawn on.

    `guests` has the work of each rule that joins the job, and is known from the start.
    """

    version: str = ""
    models: list[str] = Field(default=[])
    draws_on: str = ""
    labels: bool = False
    shadowed: bool = False
    guests: dict[str, Guest] = Field(default={}, exclude_if=lambda value: not value)


class StoredVerdict(Record):
    """What a rule made of a series, or of one `file` of it, and the `job` that followed.

    The `distance` says how far the rule was from matching.
    """

    rule: str | None
    status: str
    reasons: list[str]
    file: int | None = None
    job: int | None = None
    distance: int = 0
    code: Code | None = None


class PriorQuery(Record):
    """What to ask a PACS for: some series, or all the MR of their studies, or structure sets.

    Those are of the studies with an MR from before a day, or with a CT.
    """

    series: list[str] = Field(default=[])
    whole_study: bool = False
    drawn_before: str = ""
    planned_before: str = ""


class Typed(TypeDecorator[Any]):
    """A JSON column whose value has a type."""

    impl, cache_ok = JSON, True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind, self.adapter = kind, TypeAdapter(kind)

    def process_bind_param(self, value: Any, _: Dialect) -> Any:
        return self.adapter.dump_python(value, mode="json")

    def process_result_value(self, value: Any, _: Dialect) -> Any:
        return self.adapter.validate_python(value)


class Text(TypeDecorator[str]):
    """PostgreSQL takes no null character, and neither database a lone surrogate."""

    impl, cache_ok = String, True

    def process_bind_param(self, value: str | None, _: Dialect) -> str | None:
        return value and re.sub("[\0\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", value)
