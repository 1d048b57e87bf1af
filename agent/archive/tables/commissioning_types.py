"""What a commissioning report is made of. None of it identifies a patient."""

from __future__ import annotations

from enum import StrEnum

from pydantic import Field

from agent.archive.states import Ruling
from agent.common.record import Record

MISSED = "missed"
PARTIAL = "partly drawn"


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
    """One model's structure in one case. Its `ruling` is a review's, `MISSED` or `PARTIAL`.

    `holds` has the codes for which the case's result would be held. A bias is the model's dose less
    the clinician's, and a difference is that without its sign.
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
    dose_bias_gy: float | None = None
    near_max_difference_gy: float | None = None
    near_max_bias_gy: float | None = None
    dose_notes: tuple[str, ...] = ()

    @property
    def counts(self) -> bool:
        return self.ruling in (Ruling.EDITED, Ruling.ACCEPTED)


class CaseFigures(Record):
    """The clinician started from the node's contours if the case `began_as_ours`."""

    scores: tuple[Score, ...] = ()
    omission: str | None = None  # an Omission's name
    began_as_ours: bool = False
    has_dose: bool = False


class ModelFacts(Record):
    """It had `learnt` from so many of the cases. That is None if its card cannot tell."""

    version: str
    kind: str
    data: str
    standing: str
    is_bundled: bool
    learnt: int | None


class Criteria(Record):
    """The site's [commissioning], with `limits` by structure and measure.

    The settings also had limits for the `unused` names, for which no case was found.
    """

    limits: dict[str, dict[str, float]] = Field(default={})
    pass_percent: float | None = None
    least_cases: int = 1
    unused: tuple[str, ...] = ()


class Method(Record):
    """How a report was made, and its `verdicts` then, by model and structure."""

    from_archive: bool
    models: list[ModelFacts]
    versions: dict[str, str]
    settings: dict[str, str]
    criteria: Criteria = Criteria()
    verdicts: dict[str, dict[str, str]] = Field(default={})
