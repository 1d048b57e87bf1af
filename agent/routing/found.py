"""What the search for a pipeline's input can end in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agent.archive.tables import Instance
from pipelines.contract import Finding, InputError


class LackingError(InputError):
    """Something that may yet arrive. The series is routed again when more of its patient does."""


class InapplicableError(InputError):
    """Nothing is wrong with the series, but the rule is not meant for it."""


@dataclass(frozen=True)
class Found:
    """`facts` are those that only this input can tell; a rule's `prefer` may use them."""

    files: Sequence[Instance]
    findings: Sequence[Finding] = ()
    facts: Mapping[str, float] = field(default_factory=dict)
