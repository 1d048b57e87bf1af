import numpy as np
import pytest

from agent.reports.cohort.change_by_dose import Change, change_by_dose, line_through


def changes(month=3, structure="Parotid_L", patients=40):
    rng = np.random.default_rng(0)
    doses = rng.uniform(5, 60, patients)
    return [
        Change(f"P-{n}", structure, "MR", month, gy, -0.6 * gy + rng.normal(0, 4), 5, ["A note."])
        for n, gy in enumerate(doses)
    ]


def test_the_line_finds_the_slope_within_its_interval():
    line = line_through(changes())
    assert line.slope == pytest.approx(-0.6, abs=line.slope_margin)
    assert 0.04 < line.slope_margin < 0.12


def test_a_patients_second_gland_that_repeats_the_first_adds_no_certainty():
    both = line_through([*changes(), *changes(structure="Parotid_R")])
    assert both.slope_margin == pytest.approx(line_through(changes()).slope_margin, rel=0.02)


def test_too_few_patients_get_no_line():
    assert line_through(changes(patients=4)) is None


def test_each_time_has_a_panel_and_the_doses_notes_are_shown():
    figure = change_by_dose([*changes(12), *changes(3)])
    assert [axes.get_title()[:10] for axes in figure.axes] == ["1.5 to 4.5", "9 to 15 mo"]
    assert "40 of 40 glands: A note." in figure.texts[0].get_text()


def test_a_crowded_panel_has_no_bars_and_says_so():
    few, many = (change_by_dose(changes(patients=count)) for count in (40, 2001))
    assert len(many.axes[0].lines) == len(few.axes[0].lines) - 1
    assert "has no bars" in many.texts[0].get_text()
