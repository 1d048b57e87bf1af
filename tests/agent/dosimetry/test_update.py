"""The node's dose figures follow what it has, whatever came first and whatever came of it."""

import json
import sys
from datetime import date

import pytest
from pynetdicom.service_class import StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class
from sqlalchemy import delete, func, select, update

from agent.archive.store import Archive
from agent.archive.tables import (
    Delivery,
    Dose,
    DoseFigures,
    Patient,
    PlanFractions,
    RtObject,
    Series,
    SeriesReading,
)
from agent.archive.tables.json_types import StoredVerdict
from agent.config.live import LiveConfig
from agent.config.node import Retention
from agent.demo.doses import rtdose, rtplan, study_of, treatment_records
from agent.demo.tps import reviewed
from agent.dicom.write.synthetic import new_study
from agent.dimse.uids import VARIAN_PLAN
from agent.dosimetry import process as dosimetry_process
from agent.maintenance.retention import apply_retention
from agent.tools.upgrade import finish_upgrade
from tests.support.patients.doses import dose_on, field, means, settle, take
from tests.support.patients.scans import series, toy_image, under_new_uids
from tests.support.patients.visits import drawn

OURS, THEIRS = ("Parotid_L", "contourd"), ("Parotid_L", "clinician")
BOTH = {OURS: 46.8, THEIRS: 43.8}


def clinicians(ct, x=20, **changes):
    """The left gland lies at the toy's 22, and each pixel to the right is 1.5 Gy less."""
    left = toy_image() * 0
    left[x : x + 6, 6:14, 2:8] = 1
    return drawn(ct, left > 0, **changes)


def rounded(found):
    return pytest.approx(found, abs=0.11)


def count(site, table):
    with site.archive.reading() as db:
        return db.scalar(select(func.count()).select_from(table))


@pytest.mark.parametrize("order", [(1, 2, 0), (2, 0, 1), (0, 1, 2)], ids=str)
def test_both_contours_get_figures_in_any_order_of_arrival(site, contourd, order):
    ct = series(IssuerOfPatientID="Here")
    parts = ct, [clinicians(ct, IssuerOfPatientID="")], [dose_on(ct[0])]
    for number in order:
        take(site, *parts[number])
    assert means(site, ct[0]) == rounded(BOTH)
    assert site.verdict(parts[2][0])["status"] == "dose"
    assert {"dose stored", "dose figures updated"} <= {*site.events()}
    left, _ = json.loads(contourd("agreement", "--json")[1])
    assert left["with_dose"] == 1
    assert left["dose_difference_gy"] == pytest.approx(3, abs=0.03)


def test_the_nodes_own_contours_are_a_clinicians_only_once_approved(site):
    take(site, *(ct := series()), dose_on(ct[0]))
    take(site, reviewed(site.result(), {"Parotid_R": 1.5}, approved=False))
    assert [*means(site, ct[0])] == [OURS]
    take(site, reviewed(site.result(), {}))
    assert means(site, ct[0]) == rounded({OURS: 46.8, THEIRS: 46.8})


def test_figures_follow_what_is_replaced_or_rejected(site):
    site.configure(rule='release = "review"')
    take(site, *(ct := series()), first := clinicians(ct), dose := dose_on(ct[0]))
    uids = {key: first.get(key) for key in ("SOPInstanceUID", "SeriesInstanceUID")}
    take(site, moved := under_new_uids(clinicians(ct, 18), **uids))
    assert means(site, dose) == rounded(BOTH | {THEIRS: 40.8})
    dose.DoseGridScaling = "0.001"
    take(site, dose)
    assert means(site, dose) == rounded({OURS: 23.4, THEIRS: 20.4})
    take(site, under_new_uids(moved, SeriesInstanceUID="1.2.3", ApprovalStatus="REJECTED"))
    assert means(site, dose) == rounded({OURS: 23.4})
    site.actions.reject(1, "Wrong.")
    assert means(site, dose) == {}


def test_a_structure_that_was_kept_back_has_no_figures(site, contourd):
    site.configure(rule='release = "review"')
    take(site, *(ct := series()), dose := dose_on(ct[0]))
    assert contourd("jobs", "release", 1, "--only", "Parotid_R")[0] == 0
    assert means(site, dose) == {}


@pytest.mark.parametrize("wrong", ["scan", "set", "dose"])
def test_nothing_stays_with_or_passes_to_another_patient(site, wrong):
    ct = series()
    parts = {"scan": ct, "set": [clinicians(ct)], "dose": [dose_on(ct[0])]}
    take(site, *(dataset for part in parts.values() for dataset in part))
    for dataset in parts[wrong]:
        dataset.PatientID = "P2"
    site.receive(parts[wrong])
    left = {"scan": [THEIRS], "set": [OURS], "dose": []}[wrong]
    stays = parts["set" if wrong == "dose" else "dose"][0]
    assert [*means(site, stays)] == left
    settle(site)
    assert [*means(site, stays)] == left
    assert means(site, parts[wrong][0]) == {}


def test_beams_wait_for_their_plan_and_for_each_other_and_fall_with_it(site):
    plan = rtplan((1, 2), **(study := study_of((ct := series())[0])))
    first, second = (rtdose(field() / 2, plan, beam) for beam in (1, 2))
    take(site, *ct, second)
    assert "Send RTPLAN" in site.reasons(second)
    take(site, plan)
    assert site.verdict(second)["status"] == "waiting"
    assert means(site, second) == {}
    take(site, first)
    assert site.verdict(second)["status"] == "dose"
    assert means(site, first) == rounded({OURS: 46.8})
    take(site, rtdose(field() / 2, plan, **study))
    assert site.verdict(first)["status"] == "passed over"
    assert count(site, Dose) == 1
    plan.ApprovalStatus = "REJECTED"
    take(site, plan)
    assert count(site, Dose) == 0
    assert count(site, DoseFigures) == 0
    assert site.events().count("dose dropped") == 2


def test_a_fault_in_the_pixels_is_the_series_verdict_until_it_is_mended(site):
    take(site, dose := dose_on(series()[0], DoseGridScaling="0.2"))
    assert site.verdict(dose)["status"] == "unusable"
    assert "cGy" in site.reasons(dose)
    dose.DoseGridScaling = "0.002"
    take(site, dose)
    assert site.verdict(dose)["status"] == "dose"


def test_a_process_that_dies_costs_one_dose_and_a_resend_tries_anew(site, monkeypatch):
    site.take([*(ct := series()), dose := dose_on(ct[0])])
    process = dosimetry_process.DoseProcess(site.archive, LiveConfig(site.path))
    with monkeypatch.context() as patch:
        patch.setattr(
            dosimetry_process, "COMMAND", [sys.executable, "-Sc", "input(); print(1); exit(9)"]
        )
        assert [process.turn() for _ in range(3)] == [0, 0, None]
    site.route()
    assert "crashed" in site.reasons(dose)
    site.take([dose])
    assert process.turn() == 0
    site.route()
    assert site.verdict(dose)["status"] == "dose"
    assert means(site, dose) == rounded({OURS: 46.8})


def test_figures_outlive_retention_and_a_backup_but_no_erasure(site, contourd, tmp_path):
    def expire():
        with site.archive.writing() as db:
            db.execute(update(Series).values(last_arrival=0))
        apply_retention(site.archive, Retention(days=1))

    site.configure(rule="destinations = []")
    ct = series(study=new_study("P1"))
    site.take([*ct, dose := dose_on(ct[0], SeriesDescription="Secret label")])
    expire()
    assert site.verdict(dose)["status"] == "dose"  # its figures are still due
    settle(site)
    expire()
    take(site, drawn(series()))  # on another scan, but it has the dose looked at again
    assert site.verdict(dose)["status"] == "removed"
    assert means(site, dose) == rounded({OURS: 46.8})
    assert contourd("backup", "copy")[0] == 0
    site.archive.close()
    site.config.data_dir.rename(tmp_path / "old")
    assert contourd("restore", "copy")[0] == 0
    assert contourd("verify")[0] == 0
    site.archive = Archive.of(site.config)
    assert means(site, dose) == rounded({OURS: 46.8})
    assert contourd("erase", "P1", "--yes")[0] == 0
    assert count(site, Dose) == 0
    assert count(site, DoseFigures) == 0
    stored = (path.read_bytes() for path in site.config.data_dir.rglob("*") if path.is_file())
    assert not any(b"Secret label" in each for each in stored)


def test_doses_from_before_the_upgrade_get_their_figures(any_site, release_0003, contourd):
    site, (dose,) = release_0003.open(any_site), release_0003.sent("dose")
    settle(site)
    assert means(site, dose) == rounded(BOTH)
    assert contourd("cohort", "--out", "cohort")[0] == 0
    assert contourd("erase", "P1", "--yes")[0] == 0


def test_an_upgrade_drops_a_wrong_dose_and_counts_the_stored_records(site):
    plan = rtplan(fractions=30, **study_of((ct := series())[0]))
    copy = rtdose(field() * 0.8, plan, DoseType="EFFECTIVE")
    take(site, *ct, plan, rtdose(field(), plan), copy)
    take(site, *treatment_records(plan, range(1, 4), date(2024, 1, 8)))
    sent = count(site, Delivery)
    with site.archive.writing() as db:  # as an earlier release left it
        uids = {"uid": copy.SOPInstanceUID, "series_uid": copy.SeriesInstanceUID}
        db.execute(update(Dose).values(**uids, dose_type="EFFECTIVE"))
        no_match = StoredVerdict(rule="dose", status="no match", reasons=[], distance=1002)
        db.execute(update(Series).filter_by(modality="RTRECORD").values(verdicts=[no_match]))
        for table in (RtObject, PlanFractions, SeriesReading):
            db.execute(delete(table))
        db.execute(update(Patient).values(outdated=True))
    finish_upgrade(site.archive, site.config)
    settle(site)
    with site.archive.reading() as db:
        assert db.scalars(select(Dose.dose_type)).all() == ["PHYSICAL"]
        assert db.scalars(select(PlanFractions.given)).all() == [3]
    assert means(site, plan) == rounded({OURS: 46.8})
    assert count(site, Delivery) == sent


def test_a_plan_in_varians_own_class_is_stored_and_read(site):
    plan = rtplan((1, 2), **study_of((ct := series())[0]))
    plan.SOPClassUID = VARIAN_PLAN
    take(site, *ct, plan, *(rtdose(field() / 2, plan, beam) for beam in (1, 2)))
    assert uid_to_service_class(VARIAN_PLAN) is StorageServiceClass
    assert means(site, plan) == rounded({OURS: 46.8})
