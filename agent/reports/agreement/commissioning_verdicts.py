"""Whether a model passes on a structure, by the limits that the site had when it asked."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from agent.archive.models.commissioning import CommissioningReport
from agent.archive.tables.commissioning_types import Criteria, Score
from agent.reports.agreement.commissioning import MEASURES, STORED_DIGITS, Measure, Row, rows_of


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNDECIDED = "undecided"
    NO_LIMITS = "no limits"


@dataclass(frozen=True)
class LimitCheck:
    """Of the `cases` that a limit can be put to, so many are `within` it."""

    measure: Measure
    limit: float
    within: int
    cases: int
    criteria: Criteria

    @property
    def verdict(self) -> Verdict:
        if self.cases < self.criteria.least_cases:
            return Verdict.UNDECIDED
        if self.criteria.pass_percent is None:
            is_met = 2 * self.within > self.cases
        else:
            is_met = 100 * self.within >= self.criteria.pass_percent * self.cases
        return Verdict.PASS if is_met else Verdict.FAIL

    @property
    def bound(self) -> str:
        return f"{'≥' if self.measure.higher_is_better else '≤'} {self.limit:g}"


@dataclass(frozen=True)
class Judgement:
    """`checks` are by their measures' keys. The `remark` is what a reader must weigh with it."""

    verdict: Verdict
    checks: dict[str, LimitCheck]
    remark: str = ""


def judge(row: Row) -> Judgement:
    scores = [score for _, score in row.scored]
    checks = checks_of(row, scores)
    if not checks:
        return Judgement(Verdict.NO_LIMITS, checks)
    if failed := titles_with(Verdict.FAIL, checks):
        return Judgement(Verdict.FAIL, checks, f"Beyond the limit for {failed}.")
    if unknown := titles_with(Verdict.UNDECIDED, checks):
        return Judgement(Verdict.UNDECIDED, checks, f"Too few cases for {unknown}.")
    # Shapes cannot tell a clinician who drew too little from a model that drew too much.
    parts = [score for _, score in row.partial if score.dice is not None]
    if not titles_with(Verdict.FAIL, checks_of(row, [*scores, *parts])):
        return Judgement(Verdict.PASS, checks)
    verdict = Verdict.PASS if len(parts) < len(scores) else Verdict.UNDECIDED
    return Judgement(
        verdict,
        checks,
        "It fails if the contours that seem partly drawn are in fact whole. See their pictures.",
    )


def checks_of(row: Row, scores: Sequence[Score]) -> dict[str, LimitCheck]:
    """A contour that the model missed is beyond every limit that its case could be put to."""
    limits = row.criteria.limits.get(row.structure, {})
    checks = {}
    for measure in (each for each in MEASURES if each.key in limits):
        limit = limits[measure.key]
        found = (getattr(score, measure.key) for score in scores)
        values = [round(each, STORED_DIGITS) for each in found if each is not None]
        if measure.higher_is_better:
            within = sum(each >= limit for each in values)
        else:
            within = sum(each <= limit for each in values)
        missed = sum(case.figures.has_dose or not measure.needs_dose for case in row.missed)
        checks[measure.key] = LimitCheck(measure, limit, within, len(values) + missed, row.criteria)
    return checks


def titles_with(verdict: Verdict, checks: dict[str, LimitCheck]) -> str:
    return ", ".join(each.measure.name for each in checks.values() if each.verdict is verdict)


def verdicts_of(report: CommissioningReport) -> dict[str, dict[str, str]]:
    """By model and structure."""
    verdicts: dict[str, dict[str, str]] = defaultdict(dict)
    for row in rows_of(report):
        verdicts[row.model][row.structure] = judge(row).verdict.value
    return dict(verdicts)


def changed_verdicts(report: CommissioningReport) -> Iterator[str]:
    """A sentence for each that an erasure has changed."""
    now = verdicts_of(report)
    for model, structures in report.method.verdicts.items():
        for structure, before in structures.items():
            after = now.get(model, {}).get(structure, Verdict.UNDECIDED.value)
            if before not in (after, Verdict.NO_LIMITS):
                yield f"The verdict on {structure} of {model} was {before}, and is now {after}."


def amendment_of(report: CommissioningReport) -> str:
    """How it differs from the report that was made, if it does."""
    if not report.erased:
        return ""
    when = f" on {report.amended_on}" if report.amended_on else ""
    names = ", ".join(case.pseudonym for case in report.erased)
    return " ".join(
        [
            f"Amended{when}. Erasure has taken {len(report.erased)} of its {len(report.cases)} "
            f"cases out of this report: {names}. Its figures are those of the others, and may "
            "differ from a copy that was saved or signed before.",
            *changed_verdicts(report),
        ]
    )
