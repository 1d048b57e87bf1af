import json
import re
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import toy
from sqlalchemy import update

from agent.archive.tables import Job, Review
from agent.archive.tables.json_types import CARRIED
from agent.demo.doses import rtdose, rtplan, study_of
from agent.demo.tps import draw_structures, reviewed
from agent.dicom.write.synthetic import new_study
from agent.reports.agreement.monthly import (
    Group,
    MonthsDice,
    agreement_by_month,
    dice_by_month,
    in_groups,
    recent_and_usual_dice,
)
from agent.reports.agreement.scoring import score
from agent.reports.agreement.sparklines import sparklines_of
from agent.reports.dose.alternatives import IN_DOUBT
from tests.support.console import CHEAP_HASHER, Person, add_users, serving_console
from tests.support.patients.doses import dose_on, field, take
from tests.support.patients.scans import save, series, toy_image


def stem(low=2, high=9):
    mask = toy_image() == toy.STEM
    mask[:, :, :low] = 0
    mask[:, :, high:] = 0
    return mask


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize(("name", "dice"), [("SpinalCord", 1), ("Esophagus", 1), ("Larynx", 0.6)])
def test_a_tube_is_scored_on_the_references_axial_slices(name, dice, order):
    masks = (sitk.PermuteAxes(each, order) for each in (stem(4, 7), stem()))
    assert score(name, *masks).dice == pytest.approx(dice)


def test_a_tube_that_stops_short_or_misses_is_still_marked_down():
    assert score("SpinalCord", stem(), stem(4, 7)).dice == pytest.approx(0.6)
    missed = score("SpinalCord", stem(2, 4), stem(6, 9))
    assert missed.dice == 0
    assert np.isfinite(missed.hd95_mm)


def test_evaluate_scores_a_cord_where_the_reference_has_it(contourd, tmp_path):
    scan = series()
    for folder, mask in (("theirs", stem(4, 7)), ("ours", stem())):
        save([draw_structures({"Myelon": mask}, scan)], tmp_path / folder)
    (row,) = json.loads(contourd("evaluate", "theirs", "ours", "--json")[1])
    assert row["structure"] == "SpinalCord"
    assert row["dice"] == 1
    assert row["hd95_mm"] == 0


@pytest.mark.parametrize("typed", ["Cord", "SpinalCord~"])
def test_a_review_compares_cord_and_dose_on_the_clinicians_slices(site, monkeypatch, typed):
    cord = toy.Structure("SpinalCord", stem())
    pipeline = replace(toy.PIPELINE, run=lambda scan: toy.Result([cord]))
    monkeypatch.setattr("agent.jobs.task.load_pipeline", lambda _: pipeline)
    scan = series()
    dose = rtdose(field(lambda x, y, z: z - 90), rtplan(**study_of(scan[0])))
    take(site, *scan, dose)
    take(site, draw_structures({typed: stem(6, 9)}, scan))
    with site.archive.reading() as db:
        (row,) = agreement_by_month(db)
    assert row.edited == 1
    assert row.dice == 1
    assert row.hd95_mm == 0
    assert row.dose_difference_gy == 0


def test_a_dose_in_doubt_enters_no_mean_and_a_doses_notes_go_with_it(site, contourd, monkeypatch):
    for number, (share, kind) in enumerate([(1 / 35, "PLAN"), (1, "MULTI_PLAN")], 1):
        scan = series(study=new_study(f"P{number}"))
        take(site, *scan, dose_on(scan[0], share, DoseSummationType=kind))
        take(site, reviewed(site.result(number), {"Parotid_L": 1.6}, approved=False))
    rows = json.loads(contourd("agreement", "--json")[1])
    (left,) = (row for row in rows if row["reviews"])
    assert (left["reviews"], left["with_dose"]) == (2, 1)
    assert left["dose_notes"] == {IN_DOUBT: 1, "The planning system added several plans in it.": 1}

    monkeypatch.setattr("agent.archive.accounts.HASHER", CHEAP_HASHER)
    add_users(site)
    with serving_console(site), Person(site, "rita") as person:
        page = person.get("/agreement").text
    printed = contourd("agreement")[1]
    for note in left["dose_notes"]:
        assert note in page
        assert note in printed


def test_untouched_contours_are_counted_apart_and_raise_no_score(site, contourd, monkeypatch):
    monkeypatch.setattr("agent.reports.agreement.monthly.RECENT", 1)
    for number, name in enumerate(("Parotid_L", "Parotid_R"), 1):
        site.take(series(study=new_study(f"P{number}")))
        site.take([reviewed(site.result(number), {name: 1.6}, approved=False)])
    with site.archive.reading() as db:
        rows, alert = agreement_by_month(db), recent_and_usual_dice(db)
    never, left, _ = rows
    assert never.structure == "Brainstem"
    assert never.reviews == 0
    assert never.untouched == 2
    assert never.dice is None
    assert left.reviews == 1
    assert left.edited == 1
    assert left.untouched == 1
    assert left.dice == pytest.approx(alert["toy", "Parotid_L", "recent"], abs=0.001)
    assert left.dice < 0.8
    assert list(dice_by_month(rows)["toy"]) == ["Parotid_L", "Parotid_R"]
    assert "Untouched" in contourd("agreement")[1]


def test_carried_and_pulled_contours_hide_no_drop_in_a_models_dice(site, contourd, monkeypatch):
    monkeypatch.setattr("agent.reports.agreement.monthly.RECENT", 1)
    for number in (1, 2, 3):
        site.take(series(study=new_study(f"P{number}")))
        site.take([reviewed(site.result(number), {"Parotid_L": 1.6} if number == 1 else {})])
    with site.archive.writing() as db:
        db.execute(update(Review).filter_by(job_id=2).values(model=CARRIED))
        db.execute(update(Job).filter_by(id=3).values(pulled=True))
        edited = db.get_one(Review, (1, "Parotid_L")).dice
        rows, alert = agreement_by_month(db), recent_and_usual_dice(db)
    plotted = {
        group: dice_by_month(own)["toy"]["Parotid_L"][0].dice
        for group, own in in_groups(rows).items()
    }
    assert plotted == {Group.MODELS: edited, Group.CARRIED: 1, Group.PULLED: 1}
    assert alert["toy", "Parotid_L", "recent"] == edited
    of_the_model, _ = contourd("agreement")[1].split(Group.CARRIED.value)
    assert of_the_model.count("Parotid_L") == 1
    assert round(edited, 3) in [
        row["dice"] for row in json.loads(contourd("agreement", "--json")[1])
    ]

    monkeypatch.setattr("agent.archive.accounts.HASHER", CHEAP_HASHER)
    add_users(site)
    with serving_console(site), Person(site, "rita") as person:
        sections = person.get("/agreement").text.split("<section>")[1:]
    latest = [re.search(r"Parotid_L.*?<strong>(.*?)<", each, re.DOTALL)[1] for each in sections]
    assert latest == [f"{edited:.2f}", "1.00", "1.00"]


def test_plots_share_axes_that_show_the_lowest_dice_and_the_months_without_reviews():
    lines = sparklines_of(
        {
            "Lens_L": [MonthsDice("2020-01", 0.1, 1), MonthsDice("2025-11", 0.45, 2)],
            "Parotid_L": [MonthsDice("2025-12", 1, 2), MonthsDice("2026-03", 0.7, 2)],
        }
    )
    assert (lines.first, lines.last, lines.floor) == ("2025-11", "2026-03", 0.4)
    assert [dot.across for dot in lines.dots["Parotid_L"]] == [0.25, 1]
    assert [dot.up for dot in lines.dots["Parotid_L"]] == pytest.approx([1, 0.5])
