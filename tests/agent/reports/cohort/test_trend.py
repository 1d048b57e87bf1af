import csv
import json

import pytest

from agent.archive.tables import Job
from agent.archive.tables.json_types import StructureSummary
from agent.reports.cohort.trend import chart, points_in
from agent.reports.dose.history import history_of
from tests.support.patients.scans import toy_image
from tests.support.patients.visits import baseline, drawn, t2


def left(contourd):
    points = json.loads(contourd("trend", "P", "--json")[1])
    return [
        (p["months"], p["change_percent"], p["source"]) for p in points if "_L" in p["structure"]
    ]


def test_a_patient_gets_one_point_for_each_visit_and_a_plot(site, contourd, tmp_path):
    held = t2(9, image=toy_image(cut=True))
    site.take([*baseline(), *t2(3), *t2(3), *t2(6), *held])
    assert left(contourd) == [(0, 0, "baseline"), (3, -16.7, "automatic"), (6, -33.3, "automatic")]
    assert "Plot: trend-P.png" in contourd("trend", "P")[1]
    assert (tmp_path / "trend-P.png").read_bytes().startswith(b"\x89PNG")


def test_a_changes_margin_is_shown_with_it_and_older_results_have_none(site, contourd, tmp_path):
    site.take([*baseline(), *t2(3)])
    site.take(t2(6))
    with site.archive.writing() as db:
        job = db.get_one(Job, 2)
        stored = [each.model_dump(exclude={"change_margin"}) for each in job.structures]
        job.structures = [StructureSummary(**each) for each in stored]
        points = points_in(history_of(db, job.patient_key))
    assert "(-17% ± 4)" in contourd("jobs", "show", 1)[1]
    assert "(-33%)" in contourd("jobs", "show", 2)[1]
    contourd("trend", "--csv", "trend.csv")
    contourd("cohort", "--out", ".")
    for name in ("trend.csv", "cohort.csv"):
        rows = csv.DictReader((tmp_path / name).read_text("utf-8-sig").splitlines())
        assert [row["change_margin"] for row in rows if "_L" in row["structure"]] == ["", "4.2", ""]
    ((low, high),) = chart(points).axes[0].collections[0].get_segments()
    assert high[1] - low[1] == pytest.approx(2 * 0.042 * points[0].cm3)


def test_a_clinicians_contours_take_the_place_of_the_nodes(site, contourd):
    later = t2(3)
    site.take([*baseline(), *later])
    site.take([drawn(later, ApprovalStatus="APPROVED")])
    assert left(contourd)[1] == (3, 0, "clinician")


def test_a_retired_baseline_leaves_no_trend(site, contourd):
    site.take([*baseline(), *t2(3)])
    contourd("baselines", "retire", 1)
    assert "has no baseline" in contourd("trend", "P")[1]


def test_a_cohort_is_summarised_and_names_nobody(site, contourd, tmp_path):
    site.take([*baseline(patient="ALICE"), *t2(3, "ALICE"), *t2(4, "ALICE"), *t2(12, "ALICE")])
    site.take([*baseline(patient="BOB"), *t2(2, "BOB")])
    assert contourd("trend", "--csv", "cohort.csv")[0] == 0
    text = (tmp_path / "cohort.csv").read_text("utf-8-sig")
    assert not any(secret in text for secret in ("ALICE", "BOB", "2024-"))
    assert len({row["pseudonym"] for row in csv.DictReader(text.splitlines())}) == 2
    summary = (tmp_path / "cohort-summary.csv").read_text("utf-8-sig").splitlines()
    assert summary[1:3] == ["Parotid_L,3,2,-8.3,11.8", "Parotid_L,12,1,-33.3,"]


def test_a_result_from_another_reading_of_the_baseline_is_left_out(site):
    site.take([*baseline(), *t2(3)])
    with site.archive.writing() as db:
        job = db.get_one(Job, 1)
        left, right = job.structures
        job.structures = [left.model_copy(update={"baseline_cm3": left.baseline_cm3 / 2}), right]
        points = points_in(history_of(db, job.patient_key))
    assert [each.structure for each in points if each.source == "automatic"] == ["Parotid_R"]
