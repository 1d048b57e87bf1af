"""The tables of fractions and of scores, as people save them."""

from datetime import date

import pytest

from agent.reports.cohort.outcomes import Assessment, before_treatment, nearest
from agent.reports.dose.course import CoursePlan, StatedFractions
from agent.tools.cohort.tables import read_fractions, read_outcomes
from pipelines.contract import InputError

PLANS = [CoursePlan("1.2", "Neck 70", planned=35), CoursePlan("1.3", "Boost")]
SCORES = [Assessment(date(2025, 1, 2), {"dry": 0}), Assessment(date(2025, 7, 20), {"dry": 1.5})]


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (path := tmp_path / "table.csv").write_text(text, encoding)
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        "PatientID,Plan,Fractions\n007,Neck 70,19.5\n",
        "Our course\n\nFractions given;Patient ID;Plan label\n19,5;'007;neck  70\n;;\n",
        "MRN\tPlan\tFractions\n007\t1.2\t19.5\n007\t1.2\t19.5\n8\tOther\t3\n",
    ],
)
def test_fractions_are_read_however_they_were_saved(saved, text):
    table = read_fractions(saved(text, "utf-16"), {"007"})
    assert table.stated_for("007", PLANS) == {"1.2": StatedFractions(19.5)}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("7,Neck 70,20", "'007' is"),
        ("007,Neck,20", "not a plan of this patient"),
        ("007,Neck 70,36", "more than the 35"),
        ("007,Neck 70,", "Write 0"),
        ("007,Neck 70,-1", "not a number of fractions"),
        ("007,Neck 70,19,5", "more cells"),
        ("007,Neck 70,20\n007,Neck 70,15", "line 3"),
    ],
)
def test_a_row_of_fractions_that_may_be_wrong_is_refused(saved, rows, cause):
    path = saved(f"PatientID,Plan,Fractions\n{rows}\n")
    with pytest.raises(InputError, match=cause):
        read_fractions(path, {"007"}).stated_for("007", PLANS)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2025-01-02", "2025-07-20 00:00:00"),
        ("02/01/2025", "20/07/2025"),
        ("1/2/25", "7/20/25"),
        ("2.1.2025", "20-Jul-25"),
    ],
)
def test_only_scores_are_taken_from_the_outcomes(saved, first, second):
    text = (
        "PatientID;Name;Born;Record;Date;Dry\n"
        f"007;Doe;1960;123456;{second};1,5\n007;Doe;1960;123456;{first};0\n"
    )
    outcomes, _ = read_outcomes(saved(text), {"007"})
    assert outcomes.names == ["dry"]
    assert outcomes.by_patient == {"007": SCORES}


@pytest.mark.parametrize(
    "heading",
    [
        *("Day", "MONTH", "Year", "Visit day", "Month of visit", "Day (1-31)", "Birth month"),
        *("Study no.", "Study number", "Study #", "StudyNumber", "Patient nr", "Case-No"),
        *("Subject number", "Trial no", "No.", "Study ID", "StudyID"),
    ],
)
def test_a_part_of_a_date_or_a_study_number_is_no_score(saved, heading):
    path = saved(f"PatientID;Date;{heading};Dry\n007;2025-01-02;12;1\n")
    outcomes, notes = read_outcomes(path, {"007"})
    assert outcomes.by_patient["007"][0].scores == {"dry": 1}
    assert f"may identify a patient: '{heading}'" in notes[-1]


@pytest.mark.parametrize(
    "heading", ["Dry by day", "Daytime dryness", "Glasses per day", "Months on tube", "No taste"]
)
def test_a_score_that_only_speaks_of_days_or_months_is_kept(saved, heading):
    outcomes, _ = read_outcomes(saved(f"PatientID;Date;{heading}\n007;2025-01-02;2\n"), {"007"})
    assert len(outcomes.names) == 1


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("007,01/02/2025,1", "two ways"),
        ("007,45689,1", "not a date"),
        ("007,2025-01-02,1\n007,2025-03-02,mild", "not a number"),
        ("007,2025-01-02,1\n007,2025-01-02,2", "differs"),
    ],
)
def test_an_ambiguous_score_or_date_is_refused(saved, rows, cause):
    with pytest.raises(InputError, match=cause):
        read_outcomes(saved(f"PatientID,Date,Dry\n{rows}\n"), {"007"})


def test_a_visit_has_the_scores_that_were_taken_near_it():
    assert nearest(SCORES, "20250701") == SCORES[1]
    assert nearest(SCORES, "20250401") is None
    assert before_treatment(SCORES, "20250106") == {"dry": 0}
