"""What a commissioning report's cases add up to, for each structure and model."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, median, stdev
from typing import NamedTuple

from agent.archive.models.commissioning import Case, CommissioningReport
from agent.archive.states import Ruling
from agent.archive.tables.commissioning_types import MISSED, PARTIAL, Criteria, Score

WORST = 3
STORED_DIGITS = 4  # in a spreadsheet, so a limit is judged on no more


class Measure(NamedTuple):
    """`key` is a field of `Score`. So is any `bias_key`, which has the figure with its sign."""

    key: str
    name: str
    unit: str
    digits: int
    higher_is_better: bool = False
    bias_key: str = ""

    @property
    def title(self) -> str:
        title = self.name[0].upper() + self.name[1:]
        return f"{title}, {self.unit}" if self.unit else title

    @property
    def needs_dose(self) -> bool:
        return bool(self.bias_key)


NEAR_MAX = Measure("near_max_difference_gy", "near-max off", "Gy", 1, bias_key="near_max_bias_gy")
MEASURES = (
    Measure("dice", "Dice", "", 2, higher_is_better=True),
    Measure("surface_dice", "surface Dice", "", 2, higher_is_better=True),
    Measure("hd95_mm", "HD95", "mm", 1),
    Measure("added_path_mm", "added path", "mm", 0),
    Measure("dose_difference_gy", "mean dose off", "Gy", 1, bias_key="dose_bias_gy"),
    NEAR_MAX,
)
DOSE_MEASURES = tuple(each for each in MEASURES if each.needs_dose)


class Spread(NamedTuple):
    """One case has no standard deviation."""

    cases: int
    median: float
    least: float
    most: float
    mean: float
    sd: float | None

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Spread | None:
        known = [each for each in values if each is not None]
        if not known:
            return None
        sd = stdev(known) if len(known) > 1 else None
        return cls(len(known), median(known), min(known), max(known), fmean(known), sd)


@dataclass(frozen=True)
class Row:
    structure: str
    model: str
    entries: Sequence[tuple[Case, Score]]
    criteria: Criteria

    @property
    def scored(self) -> list[tuple[Case, Score]]:
        """The cases that have a score, the worst first."""
        found = (each for each in self.entries if each[1].counts)
        return sorted(found, key=lambda each: each[1].dice or 0)

    @property
    def missed(self) -> list[Case]:
        return [case for case, score in self.entries if score.ruling == MISSED]

    @property
    def partial(self) -> list[tuple[Case, Score]]:
        """The cases in which the clinician drew only a part, the least alike first."""
        found = (each for each in self.entries if each[1].ruling == PARTIAL)
        return sorted(found, key=lambda each: each[1].dice or 1)

    @property
    def untouched(self) -> int:
        return sum(score.ruling == Ruling.UNTOUCHED for _, score in self.entries)

    @property
    def held(self) -> int:
        return sum(bool(score.holds) for _, score in self.entries)

    @property
    def share_held(self) -> float:
        return self.held / len(self.entries)

    @property
    def worst(self) -> list[tuple[Case, Score]]:
        return [each for each in self.scored if each[1].ruling == Ruling.EDITED][:WORST]

    @property
    def dose_notes(self) -> Counter[str]:
        """In how many cases each bears on its dose figures."""
        return Counter(note for _, score in self.scored for note in score.dose_notes)

    def spread(self, measure: Measure) -> Spread | None:
        return Spread.of(getattr(score, measure.key) for _, score in self.scored)

    def bias(self, measure: Measure) -> Spread | None:
        return Spread.of(getattr(score, measure.bias_key) for _, score in self.scored)


def rows_of(report: CommissioningReport) -> list[Row]:
    """A structure's models come in the order in which they were given."""
    groups = defaultdict(list)
    order = [each.version for each in report.method.models]
    for case in report.cases:
        for score in case.figures.scores:
            place = order.index(score.model) if score.model in order else len(order)
            groups[score.structure, place, score.model].append((case, score))
    criteria = report.method.criteria
    return [Row(name, model, each, criteria) for (name, _, model), each in sorted(groups.items())]


def dose_notes_of(rows: Sequence[Row]) -> dict[str, list[Case]]:
    """Each note on a dose figure, with the cases that have it."""
    cases: dict[str, dict[str, Case]] = defaultdict(dict)
    for row in rows:
        for case, score in row.scored:
            for note in score.dose_notes:
                cases[note][case.pseudonym] = case
    return {note: [found[name] for name in sorted(found)] for note, found in cases.items()}


@dataclass(frozen=True)
class ModelComparison:
    """Two models' scores for one structure, in the cases where both drew it."""

    structure: str
    pairs: Sequence[tuple[Score, Score]]

    def changes(self, measure: Measure) -> list[float]:
        values = ([getattr(score, measure.key) for score in pair] for pair in self.pairs)
        return [second - first for first, second in values if None not in (first, second)]

    def spread(self, measure: Measure) -> Spread | None:
        return Spread.of(self.changes(measure))

    def better_and_worse(self, measure: Measure) -> tuple[int, int]:
        """In how many cases the second is better, and in how many worse."""
        changes = self.changes(measure)
        up = sum(each > 0 for each in changes)
        down = sum(each < 0 for each in changes)
        return (up, down) if measure.higher_is_better else (down, up)


def comparisons_of(rows: Sequence[Row]) -> dict[tuple[str, str], list[ModelComparison]]:
    comparisons = defaultdict(list)
    for one, other in combinations(rows, 2):
        if one.structure == other.structure:
            first, second = ({c.pseudonym: s for c, s in row.scored} for row in (one, other))
            if pairs := [(first[case], second[case]) for case in first if case in second]:
                comparisons[one.model, other.model].append(ModelComparison(one.structure, pairs))
    return dict(comparisons)


def holds_in(case: Case) -> dict[str, list[str]]:
    """By model: why the result with its structures would be held."""
    return {s.model: [code.replace("_", " ") for code in s.holds] for s in case.figures.scores}


def models_by_hold(case: Case) -> dict[str, list[str]]:
    """The models, by why their result would be held. Compared ones may each fare differently."""
    models = defaultdict(list)
    for model, causes in holds_in(case).items():
        models[", ".join(causes)].append(model)
    return models


def outcomes_of(report: CommissioningReport) -> Iterator[tuple[str, int, int, Counter[str]]]:
    """Each model, its cases, how many of them would be held, and for what."""
    holds = [holds_in(case) for case in report.cases]
    for model in dict.fromkeys(row.model for row in rows_of(report)):
        by_case = [each[model] for each in holds if model in each]
        held = [causes for causes in by_case if causes]
        yield model, len(by_case), len(held), Counter(code for causes in held for code in causes)
