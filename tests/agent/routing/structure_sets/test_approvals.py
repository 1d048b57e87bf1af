"""Which copy of an object, and which set on a scan, counts."""

from datetime import date

import numpy as np
import pytest
from sqlalchemy import update

from agent.archive.tables import Series
from agent.config.node import Retention
from agent.demo.doses import rtdose
from agent.demo.tps import reviewed
from agent.dicom import reg
from agent.dicom.files import read_header
from agent.dicom.write.synthetic import new_study
from agent.maintenance.retention import apply_retention
from agent.reports.cohort.table import cohort
from tests.agent.routing.structure_sets.test_review import rulings
from tests.support.patients.course import gland, plan_on, reviewed_on
from tests.support.patients.doses import field, means, take
from tests.support.patients.plans import (
    carried_in,
    ct,
    inheriting,
    planned,
    registration,
    said_of,
    tumour,
)
from tests.support.patients.scans import drawn_by, series, toy_image, under_new_uids
from tests.support.patients.visits import drawn, t2

CLINICIANS = "Parotid_L", "clinician"


def corrected(dataset, other):
    """The other's content under this one's UIDs."""
    uids = {key: dataset.get(key) for key in ("SOPInstanceUID", "SeriesInstanceUID")}
    return under_new_uids(other, **uids)


def left_rows(site):
    with site.archive.reading() as db:
        return [row for row in cohort(db, {}) if row.structure == "Parotid_L"]


@pytest.mark.parametrize(
    ("first", "second"),
    [("UNAPPROVED", "APPROVED"), ("UNAPPROVED", "UNAPPROVED"), ("APPROVED", "APPROVED")],
)
def test_the_plans_set_displaces_an_earlier_version_whole(site, first, second):
    scan, right = ct(), toy_image() == 800
    misnamed = {"Parotid_L": right, "GTVp": tumour(2)}
    draft = planned(scan, misnamed, approval=first, StructureSetDate="20240102")
    final = planned(scan, {"GTVp": tumour()}, approval=second, StructureSetDate="20240103")
    take(site, *scan, draft, dose := rtdose(field(), plan := plan_on(final)))
    assert CLINICIANS in means(site, dose)
    take(site, final, plan)
    assert CLINICIANS not in means(site, dose)
    assert site.verdict(draft)["status"] == "passed over"


def test_an_approved_set_with_other_structures_stands_beside_the_plans(site):
    organs = planned(scan := ct(), {"Parotid_L": gland()}, StructureSetDate="20240102")
    targets = planned(scan, {"GTVp": tumour()}, StructureSetDate="20240103")
    take(site, *scan, organs, targets, plan := plan_on(targets), dose := rtdose(field(), plan))
    assert means(site, dose)[CLINICIANS] == pytest.approx(43.8, abs=0.11)


def test_a_drafts_gland_is_no_baseline_once_a_set_without_it_is_approved(site):
    draft = drawn(before := t2(), StructureSetDate="20240102")
    site.take(
        [*before, draft, drawn(before, names=("GTV", "Parotid_R"), ApprovalStatus="APPROVED")]
    )
    site.take(t2(3))
    (job,) = site.jobs()
    assert job["state"] == "released"
    assert [each["name"] for each in job["structures"]] == ["Parotid_R"]


@pytest.mark.parametrize("same_study", [True, False])
def test_a_rescan_in_the_same_frame_leaves_the_first_plans_figures(site, same_study):
    study = new_study("P", date(2024, 1, 1))
    later = {"AcquisitionDate": "20240129"}
    if not same_study:
        later |= {"StudyInstanceUID": "1.2.3", "StudyDate": "20240129"}
    first, rescan = series(study=study), series(study=study, **later)
    structures = planned(first, {"Parotid_L": gland()}, StructureSetDate="20240102")
    take(site, *first, structures, plan := plan_on(structures), rtdose(field(), plan))
    take(site, *rescan, planned(rescan, {"Parotid_L": gland(18)}))
    assert [row.mean_gy for row in left_rows(site)] == pytest.approx([43.8, 43.8], abs=0.11)


@pytest.mark.parametrize("kind", ["set", "plan"])
@pytest.mark.parametrize("removed", [False, True])
def test_a_rejection_counts_and_no_older_copy_undoes_it(site, kind, removed):
    def expire():
        with site.archive.writing() as db:
            db.execute(update(Series).values(last_arrival=0))
        if removed:
            apply_retention(site.archive, Retention(days=1, training_days=1))
            assert site.verdict(approved)["status"] == "removed"

    site.configure(rule="destinations = []")
    structures = planned(scan := ct(), {"Parotid_L": gland()})
    objects = {"set": structures, "plan": (plan := plan_on(structures))}
    approved = objects[kind] = reviewed_on(objects[kind], "APPROVED", "20240102")
    take(site, *scan, *objects.values(), dose := rtdose(field(), plan))
    expire()
    assert CLINICIANS in means(site, dose)
    take(site, reviewed_on(approved, "REJECTED", "20240105"))
    assert CLINICIANS not in means(site, dose)
    expire()
    take(site, approved, dose)
    assert CLINICIANS not in means(site, dose)
    assert bool(rulings(site)) == (kind == "plan")
    take(site, reviewed_on(approved, "APPROVED", "20240108"), structures)
    assert CLINICIANS in means(site, dose)


def test_a_set_that_is_resent_with_an_roi_retyped_is_a_correction(site):
    inheriting(site)
    masks = {"Parotid_L": gland(), "Volume A": tumour()}
    site.take([*(first := ct()), sent := planned(first, masks, {"Volume A": "CONTROL"}), *ct(4)])
    site.take([corrected(sent, planned(first, masks, {"Volume A": "GTV"}))])
    assert site.states() == ["sending", "withdrawn", "held"]
    assert carried_in(site.jobs()[-1])["Volume A"]["role"] == "GTV"


def test_a_corrected_registration_makes_a_revision(site):
    inheriting(site)
    first, later, shift = ct(), ct(4), np.eye(4)
    site.take([*first, planned(first), *later, sent := registration(first[0], later[0], shift)])
    shift[0, 3] = 7
    site.take([corrected(sent, registration(first[0], later[0], shift))])
    written = reg.read_registration(
        read_header(site.archive.result_folder(3).file("plain/REG.dcm"))
    )
    assert written.between(later[0].FrameOfReferenceUID, first[0].FrameOfReferenceUID)[0, 3] == 7


@pytest.mark.parametrize("change", ["approved", "recoloured", "name shortened"])
def test_a_set_that_comes_again_with_the_same_contours_keeps_a_reviewers_release(site, change):
    inheriting(site)
    site.take([*(first := ct()), sent := planned(first, approval="UNAPPROVED"), *ct(4)])
    site.actions.release(2)
    if change == "approved":
        sent = reviewed_on(sent, "APPROVED", "20240105")
    elif change == "recoloured":
        sent.ROIContourSequence[0].ROIDisplayColor = [1, 2, 3]
    else:
        sent.PatientName = "GENERATED^P^"
    site.take([sent])
    assert site.states() == ["sending", "sending"]
    assert site.actions.resend(2) == ["tps"]


def test_a_result_is_not_sent_once_its_set_is_corrected_under_another_issuer(site, tps):
    inheriting(site)
    first, later = ct(IssuerOfPatientID="Here"), ct(4, IssuerOfPatientID="Here")
    site.take([*first, sent := planned(first, IssuerOfPatientID=""), *later])
    site.actions.release(2)
    site.receive([corrected(sent, planned(first, {"GTV": tumour(2)}, IssuerOfPatientID=""))])
    site.deliver()
    assert tps.received == []
    site.work()
    assert site.states() == ["sending", "withdrawn", "held"]


@pytest.mark.parametrize("name", ["Doe^John", "DOE^JOHN^P"])
def test_a_ct_that_is_resent_with_the_name_spelt_otherwise_withdraws_nothing(site, name):
    site.take(slices := series(PatientName="Doe^John^Paul"))
    for dataset in slices:
        dataset.PatientName = name
    site.take(slices)
    assert site.states() == ["sending"]


def test_an_edit_whose_marks_are_gone_is_the_clinicians_everywhere(site):
    inheriting(site)
    site.take(first := ct())
    edit = drawn_by("AUTOMATIC", reviewed(site.result(), {"Parotid_L": 1.6}, approved=False))
    take(site, edit, dose := rtdose(field(), plan_on(edit)), *ct(4))
    assert rulings(site)["Parotid_L"] == "edited"
    assert "AUTOMATIC" not in site.reasons(edit)
    assert "Parotid_L" in carried_in(site.jobs()[-1])
    assert left_rows(site)[0].dose_drawn_by == "clinician"
    assert CLINICIANS in means(site, dose)
    assert site.verdict(first[0])["status"] == "routed"


def test_an_unchanged_gland_has_one_volume_and_no_change(site):
    inheriting(site)
    structures = planned(first := ct(), {"Parotid_L": gland()})
    take(site, *first, structures, rtdose(field(), plan_on(structures)), *ct(4))
    site.actions.release(2)
    assert [row.cm3 for row in left_rows(site)] == [2.592, 2.592]
    assert [row.cm3 for row in left_rows(site) if row.drawn_by == "clinician"] == [2.592]


@pytest.mark.parametrize("change", [{"PatientName": "Generated^P"}, {"IssuerOfPatientID": "Here"}])
def test_a_baselines_scan_that_is_sent_again_makes_no_second_result(site, change):
    before = t2(PatientName="Generated^P^Paul")
    site.take([*before, drawn(before), *t2(3)])
    for dataset in before:
        dataset.update(change)
    site.take(before)
    assert site.states() == ["sending"]


def test_the_plans_set_is_carried_though_another_is_approved_later(site):
    inheriting(site)
    final = planned(first := ct(), StructureSetDate="20240102")
    forerunner = planned(first, {"GTV 70": tumour(2)}, StructureSetDate="20240102")
    addition = planned(first, {"Larynx": tumour()}, StructureSetDate="20240110")
    site.take([*first, final, plan_on(final), forerunner, addition, *ct(4)])
    assert carried_in(site.jobs()[1])["GTV 70"]["cm3"] == 0.9
    assert "only in another set: Larynx." in said_of(site.jobs()[1])


def test_a_set_that_cannot_be_measured_stops_no_other_work(site, monkeypatch):
    def crash(**_):
        raise RuntimeError

    site.take(first := ct())
    monkeypatch.setattr("agent.routing.structure_sets.measuring.compare_rois", crash)
    site.take([odd := planned(first), *ct(4)])
    assert site.states() == ["sending", "sending"]
    assert "could not be measured" in site.reasons(odd)
