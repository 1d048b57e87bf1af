"""The dose that was given, and the risks that follow from it."""

import csv
from datetime import date

import numpy as np
import pytest

from agent.archive.tables import Dose, PlanFractions, Series
from agent.archive.tables.dvh_types import DoseStatistics
from agent.demo.doses import rtdose, rtplan, study_of, treatment_records
from agent.reports.agreement.mean_doses import dose_differences
from agent.reports.dose.course import DRAFT, NO_FIRST_DOSE, CourseDose, StatedFractions, course_of
from agent.reports.dose.history import History
from agent.reports.dose.risk import load_risk_models, quantec_of
from pipelines.contract import InputError
from tests.support.patients.doses import field, take
from tests.support.patients.scans import series, toy_image
from tests.support.patients.visits import drawn

FIRST_DAY, LATER_DAY = "20250106", "20250203"


def statistics(gy, spread=0, **changes):
    curve = np.linspace(gy + spread, gy - spread, 101).tolist()
    usual = {"roi": 0, "structure": "", "roi_name": "", "drawn_by": "clinician", "cm3": 20}
    usual |= {"unchecked": False, "partial": False, "outside_percent": 0, "metrics": {}}
    doses = {"mean_gy": gy, "min_gy": curve[-1], "max_gy": curve[0], "curve_gy": curve}
    return DoseStatistics(**usual | doses | {"notes": []} | changes)


def plan(gy, planned, numbers=(), day=FIRST_DAY, approval="APPROVED", **changes):
    return gy, planned, list(numbers), day, approval, changes


def given(*plans, stated=None, replanned=(), total=None, has_unequal_groups=False):
    history, figures = History("key", "P"), {}

    def add_dose(uids, day, approval, found):
        number = len(figures)
        dose = Dose(id=number, uid=f"d{number}", plan_uids=uids, label="", approval=approval)
        dose.series, dose.frame_uid, dose.notes = Series(study_date=day), day, []
        dose.is_treatment, dose.fraction_group, dose.made_at = True, "", ""
        history.doses.append(dose)
        figures[number] = {"Parotid_L": found}

    for number, (gy, planned, numbers, day, approval, changes) in enumerate(plans):
        row = PlanFractions(uid=str(number), label="", approval=approval, problem="")
        row.planned, row.given, row.numbers = planned, len(numbers) or None, numbers
        row.has_unequal_groups = has_unequal_groups
        history.plans.append(row)
        if gy:
            add_dose([row.uid], day, approval, statistics(gy, **changes))
    if total:
        add_dose([each.uid for each in history.plans], FIRST_DAY, "", statistics(total))
    return course_of(history, replanned, stated or {}).dose_to("Parotid_L", figures)


FIRST = plan(35, 35, range(1, 21))
KNOWN = {
    "one plan, with no records": (35, [plan(35, 35)]),
    "stopped early": (20, [FIRST]),
    "a re-plan": (38, [FIRST, plan(18, 15, range(1, 16), LATER_DAY)]),
    "a re-plan that counts on": (38, [FIRST, plan(42, 35, range(21, 36), LATER_DAY)]),
    "a boost": (29, [plan(25, 25, range(1, 26)), plan(5, 10, range(1, 9))]),
    "a draft beside it": (35, [plan(35, 35), plan(20, 35, approval="UNAPPROVED")]),
    "an alternative that was not given": (35, [plan(35, 35, range(1, 36)), plan(20, 35)]),
    "a rejected plan": (35, [plan(35, 35), plan(None, 35, approval="REJECTED")]),
}
UNKNOWN = {
    "fractions of plan 1 were given": [plan(35, 35), plan(5, 10)],
    "fractions of plan 2 were given": [FIRST, plan(18, 15, day=LATER_DAY)],
    "Send its RTDOSE": [FIRST, plan(None, 15, range(1, 16))],
    "Send its RTPLAN": [plan(35, None, range(1, 21), approval="")],
    "record of fraction 3": [plan(35, 35, [1, 2, 4])],
    "record of fraction 1": [plan(35, 35, [35])],
    "a grid that covers it": [plan(35, 35, outside_percent=20)],
}


@pytest.mark.parametrize("case", KNOWN)
def test_each_plan_counts_by_the_share_of_its_fractions(case):
    gy, plans = KNOWN[case]
    assert given(*plans).mean_gy == pytest.approx(gy)


@pytest.mark.parametrize("mend", UNKNOWN)
def test_a_sum_that_cannot_be_known_is_empty_and_says_what_to_send(mend):
    dose = given(*UNKNOWN[mend])
    assert dose.mean_gy is None
    assert mend in dose.notes[0]


def test_an_unapproved_boost_is_not_left_out_in_silence():
    assert given(plan(25, 25), plan(5, 10, approval="UNAPPROVED")).notes == [DRAFT]
    assert given(plan(25, 25), plan(20, 25, approval="UNAPPROVED")).notes == []


def test_a_table_counts_before_the_records():
    stated = {"0": StatedFractions(7), "1": StatedFractions(0)}
    assert given(FIRST, plan(5, 10), stated=stated).mean_gy == pytest.approx(7)


@pytest.mark.parametrize(("recorded", "stated", "gy"), [(0, 20, None), (0, 35, 35), (14, 14, 14)])
def test_a_table_cannot_tell_which_of_unequal_fractions_were_given(recorded, stated, gy):
    table = {"0": StatedFractions(stated)}
    dose = given(plan(35, 35, range(1, recorded + 1)), stated=table, has_unequal_groups=True)
    assert dose.mean_gy == pytest.approx(gy)
    assert dose.eqd2_gy is None
    assert "fraction groups" in dose.notes[-1]


def test_the_planning_systems_sum_stands_only_for_whole_plans():
    assert given(plan(None, 25), plan(None, 10), total=30).mean_gy == 30
    assert given(plan(None, 25, [1]), plan(None, 10), total=30).mean_gy is None


def test_a_replan_alone_is_not_the_course():
    dose = given(plan(18, 15, range(1, 16), LATER_DAY), replanned=[LATER_DAY])
    assert dose.notes == [NO_FIRST_DOSE]


def test_eqd2_is_the_mean_over_the_volume():
    assert given(plan(70, 35)).eqd2_gy == pytest.approx(70)
    gy = np.linspace(0, 70, 100_001)
    exact = np.mean(20 * gy / 35 * (gy / 35 + 3) / 5)
    dose = given(plan(35, 35, range(1, 21), spread=35))
    assert dose.eqd2_gy == pytest.approx(exact, abs=0.01)
    assert dose.alpha_beta_gy == 3


def doses(**means):
    return {name: CourseDose(gy, is_whole=True) for name, gy in means.items()}


@pytest.mark.parametrize(
    ("left", "right", "is_met"), [(19, 60, True), (24, 24, True), (21, 26, False), (20, 25, False)]
)
def test_quantec_asks_for_one_parotid_under_20_or_both_under_25(left, right, is_met):
    assert quantec_of(doses(Parotid_L=left, Parotid_R=right))[0] is is_met


def test_a_missing_or_partial_gland_gives_no_figure_and_is_named():
    found = doses(Parotid_L=10)
    assert quantec_of(found) == (None, "QUANTEC's limits lack the dose to the whole of Parotid_R.")
    found["Parotid_R"] = found["Parotid_L"]._replace(is_whole=False)
    _, right = load_risk_models()[0].risks(found, {})
    assert right.percent is None
    assert "Parotid_R" in right.note


def test_the_bundled_model_gives_the_risks_that_its_paper_states():
    (model,) = load_risk_models()
    risks = model.risks(doses(Parotid_L=25, Parotid_R=30), {})
    assert [risk.percent for risk in risks] == pytest.approx([17, 26], abs=1)


SITES_MODEL = """
name = "own"
endpoint = "A dry mouth."
citation = "None."
assumptions = "None."
[logistic]
intercept = -2
scores.dryness = { 0 = 0, 1 = 0.5 }
doses = [{ coefficient = 0.1, structures = ["Parotid_L", "Parotid_R"], power = 0.5 }]
"""


def test_a_site_adds_a_logistic_model_that_needs_a_score(tmp_path):
    (path := tmp_path / "own.toml").write_text(SITES_MODEL)
    model, found = load_risk_models([path])[1], doses(Parotid_L=25, Parotid_R=36)
    assert model.risks(found, {"dryness": 1.0})[0].percent == pytest.approx(40.131, abs=0.001)
    (risk,) = model.risks(found, {})
    assert risk.percent is None
    assert "dryness" in risk.note
    path.write_text(SITES_MODEL.replace("citation", "source"))
    with pytest.raises(InputError, match="citation"):
        load_risk_models([path])


def test_records_that_come_first_give_the_course_in_the_export(site, contourd, tmp_path):
    left = toy_image() * 0
    left[20:26, 6:14, 2:8] = 1  # it gets 43.75 Gy, and the node's contour 3 Gy more
    structures = drawn(ct := series(), left > 0, ApprovalStatus="APPROVED")
    study = study_of(ct[0]) | {"ApprovalStatus": "APPROVED"}
    first, boost = (rtplan((1,), count, structures, **study) for count in (4, 2))
    day = date.fromisoformat(ct[0].StudyDate)
    take(site, *treatment_records(first, [1, 2, 3, 4], day), *treatment_records(boost, [1], day))
    exports = first, boost, rtdose(field() / 8, first), rtdose(field() / 16, boost)
    take(site, *ct, structures, *exports)
    (tmp_path / "scores.csv").write_text(
        f"PatientID,Name,Date,Dry mouth\n{ct[0].PatientID},Doe,{day},2\n"
    )
    assert contourd("cohort", "--out", "out", "--outcomes", "scores.csv")[0] == 0
    table, scores = (
        (tmp_path / "out" / name).read_text("utf-8-sig") for name in ("cohort.csv", "outcomes.csv")
    )
    (row,) = (r for r in csv.DictReader(table.splitlines()) if r["structure"] == "Parotid_L")
    assert float(row["course_mean_gy"]) == pytest.approx(43.75 * (1 / 8 + 1 / 32), abs=0.02)
    assert "1 of the 2 fractions of plan 2" in row["dose_note"]
    assert float(row["risk_dijkema_2010"]) == 1.9
    assert row["score_dry_mouth"] == "2"
    assert scores.splitlines()[1] == f"{row['pseudonym']},0.0,2"
    with site.archive.reading() as db:
        apart = dose_differences(db)[1, "Parotid_L"].gy
    assert apart == pytest.approx(3 / 8 + 3 / 16, abs=0.02)
