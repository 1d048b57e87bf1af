"""What a commissioning report is made of. None of it identifies a patient."""

from __future__ import annotations

from enum import StrEnum

from agent.archive.states import Ruling
from agent.common.record import Record

MISSED = "missed"


class Omission(StrEnum):
    """Why a case is not scored."""

    LEARNT = "A model in this report learnt from the patient."
    NO_SET = "There is no structure set or SEG."
    NO_SCAN = "The scan that the structures were drawn on is not there."
    UNUSABLE = "The scan or its structure set cannot be used."
    NO_RULE = "No rule contours such a scan on its own."
    FAILED = "The node failed on the scan."
    SKIPPED = "The node found nothing to contour."
    NOT_DRAWN = "No clinician drew or approved a structure that the models draw."


class Score(Record):
    """One model's structure in one case. Its `ruling` is a review's, or `MISSED`.

    `holds` has the codes for which the case's result would be held.
    """

    structure: str
    model: str
    ruling: str
    holds: list[str]
    dice: float | None = None
    surface_dice: float | None = None
    hd95_mm: float | None = None
    added_path_mm: float | None = None
    dose_difference_gy: float | None = None

    @property
    def counts(self) -> bool:
        return self.ruling in (Ruling.EDITED, Ruling.ACCEPTED)


class CaseFigures(Record):
    """The clinician started from the node's contours if the case `began_as_ours`."""

    scores: tuple[Score, ...] = ()
    omission: str | None = None  # an Omission's name
    began_as_ours: bool = False


class ModelFacts(Record):
    """It had `learnt` from so many of the cases. That is None if its card cannot tell."""

    version: str
    kind: str
    data: str
    standing: str
    is_bundled: bool
    learnt: int | None


class Method(Record):
    """How a report was made."""

    from_archive: bool
    models: list[ModelFacts]
    versions: dict[str, str]
    settings: dict[str, str]
