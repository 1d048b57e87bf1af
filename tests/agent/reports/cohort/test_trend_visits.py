"""Visits that are few, cut off or close together."""

import json
import re
from datetime import date

import pytest

from agent.archive.tables import Job
from agent.dicom.write.synthetic import new_study
from agent.reports.cohort.table import table_of
from agent.reports.cohort.trend import Point, chart, notes_in, points_in
from agent.reports.dose.history import history_of
from tests.support.console import CHEAP_HASHER, Person, add_users, serving_console
from tests.support.patients.scans import toy_image
from tests.support.patients.visits import baseline, t2


def trend_of(site):
    key = site.jobs()[0]["patient_key"]
    with site.archive.reading() as db:
        left = [p for p in points_in(history_of(db, key)) if p.structure == "Parotid_L"]
        rows = [row for row in table_of(history_of(db, key)).rows if row.structure == "Parotid_L"]
        return left, notes_in(history_of(db, key)), rows


def test_one_visit_is_plotted_on_whole_months():
    (axes,) = chart([Point(date(2024, 1, 1), 0, "Parotid_L", 25, 0, "baseline")]).axes
    low, high = axes.get_xlim()
    assert [tick for tick in axes.get_xticks() if low <= tick <= high] == [0, 1, 2, 3]


def test_visits_on_consecutive_days_are_both_plotted():
    points = [Point(date(2024, 1, n), 0, "Parotid_L", 25 - n, 0, "automatic") for n in (1, 2)]
    assert list(chart(points).axes[0].lines[0].get_ydata()) == [24, 23]


def test_a_cut_gland_has_no_point_and_the_table_says_why(site, contourd):
    site.take([*baseline(), *t2(3, image=toy_image(cut=True))])
    site.actions.release(1)
    assert len(trend_of(site)[0]) == 1
    assert "2024-04-01: Parotid_L is cut off" in contourd("trend", "P")[1]


def test_of_two_scans_of_one_day_the_last_whole_gland_counts(site):
    def visit(months, **options):
        site.take(t2(months, study=new_study("P", date(2024, 4, 1)), **options))

    site.take(baseline())
    visit(3)
    visit(6)
    visit(0, image=toy_image(cut=True))
    site.actions.release(3)
    site.actions.retry(1)  # which does not make its scan the later one
    site.work()
    points, notes, rows = trend_of(site)
    assert [each.change_percent for each in points] == pytest.approx([0, -100 / 3])
    assert not rows[-1].partial
    assert rows[-1].change_percent == points[-1].change_percent
    assert "on another scan of that day" in notes[0]


def test_a_figure_near_a_half_reads_the_same_wherever_it_is_shown(site, contourd, monkeypatch):
    site.take([*baseline(), *t2(3)])
    with site.archive.writing() as db:
        job = db.get_one(Job, 1)
        # -29.47% of a baseline that the job has read as 1% larger than the index has it.
        figures = {"cm3": 1.848, "baseline_cm3": 2.62}
        job.structures = [job.structures[0].model_copy(update=figures)]
    monkeypatch.setattr("agent.archive.accounts.HASHER", CHEAP_HASHER)
    add_users(site)
    with serving_console(site), Person(site, "rita") as person:
        page = person.get(f"/patients/{site.jobs()[0]['patient_key']}").text
    assert re.findall(r"-\d\d%", page) == ["-29%"] * 3
    assert "1.9" not in re.findall(r">(\d\.\d)\b", page)
    exported = json.loads(contourd("trend", "P", "--json")[1])[-1]
    assert (exported["cm3"], exported["change_percent"]) == (1.85, -29.5)
