import csv
import json
from datetime import date

import pytest
from sqlalchemy import select

from agent.archive.tables import Job
from agent.demo.doses import rtdose, rtplan, study_of, treatment_records
from agent.dicom.write.synthetic import new_study
from agent.reports.cohort.table import UNUSED, cohort
from agent.reports.dose.course import UNUSED_RECORDS
from tests.support.console import Person, add_users, serving_console
from tests.support.patients.doses import LEFT_GY, dose_on, field, settle, take
from tests.support.patients.plans import inheriting
from tests.support.patients.scans import series
from tests.support.patients.visits import drawn, t2


def planning_ct(patient="ALICE", day=date(2023, 12, 1)):
    return series(study=new_study(patient, day))


def left_of(site):
    with site.archive.reading() as db:
        return [row for row in cohort(db, {}) if row.structure == "Parotid_L"]


def test_the_table_and_the_page_relate_change_to_dose(site, contourd, tmp_path):
    inheriting(site)
    ct, again, third = (planning_ct(day=date(2023, 12, day)) for day in (1, 29, 30))
    take(site, *ct, drawn(ct, names=("Lt Parotid", "=Alice_<b>"), ApprovalStatus="APPROVED"))
    take(site, *again, *third, second := dose_on(again[0], 0.5), *t2(0, "ALICE"), *t2(6, "ALICE"))
    assert len(left_of(site)) == 1  # the re-plans and the proposed baseline are held
    for job in site.jobs():
        if job["state"] == "held":
            site.actions.release(job["id"])
    settle(site)
    assert {(row.mean_gy, row.dose_note[:19]) for row in left_of(site)} == {
        (None, "The first CT's dose")
    }
    site.take([first := dose_on(ct[0])])
    assert "being brought up to date" in left_of(site)[0].dose_note
    code, printed = contourd("cohort", "--out", "out")
    assert code == 1
    assert "still to be brought up to date" in printed
    assert json.loads(contourd("status", "--json")[1])["patients_awaiting_dose"] == 1
    settle(site)
    with site.archive.writing() as db:  # the toy does not say what it began from
        for scan, cm3 in ((again, 2.88), (third, 2.592)):
            job = db.scalars(select(Job).filter_by(series_uid=scan[0].SeriesInstanceUID)).one()
            job.structures = [s.model_copy(update={"baseline_cm3": cm3}) for s in job.structures]
    assert contourd("cohort", "--out", "out")[0] == 0
    assert not (tmp_path / "out" / "change-by-dose.png").exists()
    text, guide = (
        (tmp_path / "out" / n).read_text("utf-8-sig") for n in ("cohort.csv", "columns.csv")
    )
    rows = list(csv.DictReader(text.splitlines()))
    keys = "visit", "months", "modality", "change_percent", "drawn_by", "model", "dose_drawn_by"
    left = [row for row in rows if row["structure"] == "Parotid_L"]
    assert [" ".join(row[key] for key in keys) for row in left] == [
        "1 0.0 CT  clinician  clinician",
        "2 0.9 CT -10.0 contourd (carried) clinician",
        "3 1.0 CT -10.0 contourd (carried) clinician",
        "4 1.0 MR 0.0 contourd (carried) clinician",
        "5 7.0 MR -33.3 contourd toy-proposal 1 clinician",
    ]
    doses = float(left[1]["mean_gy"]), float(left[1]["visit_mean_gy"])
    assert doses == pytest.approx((LEFT_GY, LEFT_GY / 2), abs=0.05)
    assert left[3]["plans"] == "2"
    assert left[3]["course_mean_gy"] == ""
    assert "--fractions" in left[3]["dose_note"]
    assert rows[0]["structure"] == "'=[patient]_<b>"
    key = site.verdict(ct[0])["patient_key"]
    assert {row["pseudonym"] for row in rows} == {f"P-{key}"}
    assert [row["column"] for row in csv.DictReader(guide.splitlines())] == list(rows[0])
    assert "alice" not in text.lower()
    uids = [each.ReferencedRTPlanSequence[0].ReferencedSOPInstanceUID for each in (first, second)]
    (tmp_path / "given.csv").write_text(
        f"PatientID,Plan,Fractions,Planned\nALICE,{uids[0]},20,30\nALICE,{uids[1]},15,15\n"
    )
    assert contourd("cohort", "--out", "out", "--fractions", "given.csv")[0] == 0
    assert (tmp_path / "out" / "change-by-dose.png").exists()
    assert (tmp_path / "out" / "change-by-dose.svg").exists()
    assert site.events()[-1] == "cohort exported"

    add_users(site)
    with serving_console(site), Person(site, "rita") as person:
        page = person.get(f"/patients/{key}").text
    assert all(each in page for each in ("-33%", "=Alice_&lt;b&gt;", "gets at least each dose"))


def test_records_that_cannot_be_used_are_told_of_beside_the_whole_plan(site):
    plan = rtplan(**study_of((ct := planning_ct())[0]))
    (record,) = treatment_records(plan, [1], date(2025, 1, 6))
    del record.ReferencedRTPlanSequence
    take(site, *ct, plan, rtdose(field(), plan), record)
    assert UNUSED_RECORDS in left_of(site)[0].dose_note


def test_of_several_plans_on_one_scan_only_the_approved_one_or_their_sum_counts(site):
    study = study_of((ct := planning_ct())[0])
    first, boost = rtplan(**study), rtplan(**study)
    doses = [rtdose(field(), first), rtdose(field() / 4, boost)]
    take(site, *ct, *doses)
    (row,) = left_of(site)
    assert row.mean_gy is None
    assert row.dose_note[:20] == "Its scan has 2 plans"
    first.ApprovalStatus = "APPROVED"
    take(site, first)
    assert left_of(site)[0].mean_gy is None  # nothing is known of the other
    take(site, boost)
    assert left_of(site)[0].mean_gy == pytest.approx(LEFT_GY, abs=0.05)
    take(site, rtdose(field(), rtplan(**study), DoseUnits="RELATIVE"))
    assert left_of(site)[0].dose_note == UNUSED
    links = [each.ReferencedRTPlanSequence[0] for each in doses]
    both = {"DoseSummationType": "MULTI_PLAN", "ReferencedRTPlanSequence": links}
    take(site, rtdose(field() * 1.25, first, **both))
    assert left_of(site)[0].mean_gy == pytest.approx(1.25 * LEFT_GY, abs=0.05)
