"""Which of a scan's doses count when two contours' doses are compared, and how they combine."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agent.archive.tables import Dose
from agent.dicom.review_dates import APPROVED

IN_DOUBT = "A dose gives no figures if it may be that of one fraction, or of another scan."
SUMMED = "It is the sum of the approved plans on the scan."
ALTERNATIVES = (
    "The scan has plans that are not known to be approved. The largest difference counts."
)


class Alternatives(NamedTuple):
    """Each of the `sums` is what the patient may get. The `notes` say how they came about."""

    sums: list[list[Dose]]
    notes: list[str]


def alternatives_among(treating: Sequence[Dose], is_in_doubt: bool = False) -> Alternatives:
    """Approved plans on one scan add up, as a plan and its boost do. Others may be alternatives.

    One dose in doubt leaves none, since the rest would pass for the whole.
    """
    if is_in_doubt or any(dose.is_in_doubt for dose in treating):
        return Alternatives([], [IN_DOUBT])
    approved = [dose for dose in treating if dose.approval == APPROVED]
    sums = [approved] if approved else []
    sums += [[dose] for dose in treating if dose.approval != APPROVED]
    notes = []
    if len(approved) > 1:
        notes.append(SUMMED)
    if len(sums) > 1:
        notes.append(ALTERNATIVES)
    return Alternatives(sums, notes)


def largest(differences: Iterable[float]) -> float | None:
    """The difference that stands for those of all alternatives, with its sign."""
    return max((round(each, 3) for each in differences), key=abs, default=None)
