"""Salivary glands on a follow-up T2, from the patient's own baseline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.contract import (
    Baseline,
    EarlierCT,
    Need,
    NeedsBaselineOrCT,
    NeedsVariants,
    Pipeline,
    Result,
    Scan,
)


@dataclass(frozen=True)
class Steps:
    """What follows the registration. See the modules `border`, `classify` and `change`.

    With `only_changes`, the classifier looks for lost parts. Without, it decides every voxel.
    """

    fit_border: bool = True
    classify: bool = True
    only_changes: bool = True
    weigh: bool = True

    def run(self, scans: Sequence[Scan], baseline: Baseline | EarlierCT) -> Result:
        from pipelines.followup.method import contour
        from pipelines.propagate.onto_t2 import propose

        if isinstance(baseline, EarlierCT):
            return propose(scans, baseline)
        return contour(scans, baseline, self)


def warm_up() -> None:
    import sklearn.svm  # noqa: F401

    import pipelines.followup.method  # noqa: F401


def pipeline(steps: Steps) -> Pipeline:
    inputs: dict[str, Need] = {"scans": NeedsVariants(), "baseline": NeedsBaselineOrCT()}
    return Pipeline("2", inputs, draws_on="scans", run=steps.run, warm_up=warm_up)


PIPELINE = pipeline(Steps())
AS_PUBLISHED = pipeline(Steps(fit_border=False, only_changes=False, weigh=False))
