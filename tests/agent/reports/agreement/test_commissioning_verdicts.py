import random

import pytest

from agent.archive.models.commissioning import Case
from agent.archive.tables.commissioning_types import MISSED, PARTIAL, CaseFigures, Criteria, Score
from agent.reports.agreement.commissioning import MEASURES, Row
from agent.reports.agreement.commissioning_verdicts import Verdict, judge


def entry(dice=None, ruling="edited", has_dose=False, **figures):
    score = Score(structure="A", model="m 1", ruling=ruling, holds=[], dice=dice, **figures)
    return Case("P01", CaseFigures(scores=[score], has_dose=has_dose)), score


def row_of(entries, limits=None, **settings):
    return Row("A", "m 1", entries, Criteria(limits={"A": limits or {"dice": 0.8}}, **settings))


@pytest.mark.parametrize(
    ("dices", "settings", "verdict"),
    [
        ([0.8], {}, Verdict.PASS),
        ([0.799], {}, Verdict.FAIL),
        ([0.9, 0.9, 0.1], {}, Verdict.PASS),
        ([0.9, 0.1], {}, Verdict.FAIL),
        ([0.9] * 9 + [0.1], {"pass_percent": 90}, Verdict.PASS),
        ([0.9] * 8 + [0.1], {"pass_percent": 90}, Verdict.FAIL),
        ([0.9] * 4, {"least_cases": 5}, Verdict.UNDECIDED),
        ([], {}, Verdict.UNDECIDED),
    ],
)
def test_enough_cases_must_meet_a_limit(dices, settings, verdict):
    assert judge(row_of(list(map(entry, dices)), **settings)).verdict is verdict


def test_nothing_passes_whose_median_is_beyond_its_limit():
    chance = random.Random(1)
    rows = [row_of([entry(chance.uniform(0.6, 1)) for _ in range(n % 6 + 1)]) for n in range(200)]
    passed = [row for row in rows if judge(row).verdict is Verdict.PASS]
    assert min(row.spread(MEASURES[0]).median for row in passed) >= 0.8


def test_a_missed_contour_meets_no_limit_that_its_case_could_be_put_to():
    missed = [entry(ruling=MISSED, has_dose=each) for each in (True, False)]
    row = row_of([entry(1, dose_difference_gy=2), *missed], {"dice": 0.8, "dose_difference_gy": 2})
    counts = {key: (each.within, each.cases) for key, each in judge(row).checks.items()}
    assert counts == {"dice": (1, 3), "dose_difference_gy": (1, 2)}


@pytest.mark.parametrize(("dice", "verdict"), [(0.9, Verdict.UNDECIDED), (0.5, Verdict.FAIL)])
def test_a_dose_limit_is_not_met_by_cases_without_a_dose(dice, verdict):
    assert judge(row_of([entry(dice)], {"dice": 0.8, "dose_difference_gy": 2})).verdict is verdict


@pytest.mark.parametrize(("parts", "verdict"), [(1, Verdict.PASS), (3, Verdict.UNDECIDED)])
def test_a_pass_that_rests_on_leaving_parts_out_says_so(parts, verdict):
    judgement = judge(row_of([entry(0.9)] * 3 + [entry(0.5, PARTIAL)] * parts, pass_percent=90))
    assert judgement.verdict is verdict
    assert "partly drawn are in fact whole" in judgement.remark
