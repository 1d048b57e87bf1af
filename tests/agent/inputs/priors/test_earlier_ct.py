import itertools

import numpy as np
import pytest
from pydicom import uid

from agent.archive.tables import Instance, Job
from agent.dicom import reg
from agent.dicom.files import read_header
from tests.support.patients.plans import (
    carried_in,
    ct,
    inheriting,
    planned,
    registration,
    said_of,
    tumour,
)
from tests.support.patients.scans import drawn_by, toy_image, under_new_uids


@pytest.fixture(autouse=True)
def replanning(site):
    inheriting(site)


def jobs_on(site, slices):
    jobs = (job for job in site.jobs() if job["series_uid"] == slices[0].SeriesInstanceUID)
    return [job for job in jobs if job["state"] != "withdrawn"]


def test_a_later_ct_inherits_though_it_came_first_and_the_first_ct_last(site):
    first, later = ct(), ct(4)
    for batch in (later, [planned(first)], first):
        site.take(batch)
    (own,), job = jobs_on(site, first), jobs_on(site, later)[-1]
    assert own["state"] == "released"
    assert job["state"] == "held"
    roles = {each["name"]: each["role"] for each in job["structures"]}
    organs = dict.fromkeys(("Parotid_R", "Brainstem", "Parotid_L"), "ORGAN")
    assert roles == organs | {"GTV 70": "GTV"}
    site.take([planned(first)])  # as with each plan that is exported
    assert jobs_on(site, later)[-1]["id"] == job["id"]


def test_what_arrives_together_makes_one_result_that_names_what_is_left_out(site):
    first = ct()
    masks = dict.fromkeys(
        ("Tumor", "PTV70", "Ring", "Kehlkopf~", "Gaumen\u0151", "TUMOR"), tumour()
    )
    later = ct(4, SpecificCharacterSet="ISO_IR 100")
    site.take([*later, planned(first, masks, {"Tumor": "CTV"}, IssuerOfPatientID="TPS"), *first])
    (job,) = (job for job in site.jobs() if job["series_uid"] == later[0].SeriesInstanceUID)
    names = [roi.ROIName for roi in site.result(job["id"]).StructureSetROISequence]
    assert names[3:] == ["Tumor", "Larynx~", "Gaumeno", "TUMOR_2"]
    larynx = site.result(job["id"]).StructureSetROISequence[4]
    assert larynx.ROIDescription.startswith("Carried from 'Kehlkopf'.")
    assert carried_in(job)["Tumor"]["role"] == "CTV"
    assert "made again on this scan: PTV70, Ring." in said_of(job)


def test_the_rules_template_gives_a_re_plan_its_structures(site):
    tables = (
        "[templates.neck]\nomit = 'Brainstem'\nderived.Larynx.colour = [1, 2, 3]\n[derived.Other]"
    )
    inheriting(site, tables, rule='template = "neck"\nstructure_set = "planning"')
    site.take([*(first := ct()), planned(first, {"Kehlkopf": tumour()}), *(later := ct(4))])
    for scan in (first, later):
        rtstruct = site.result(jobs_on(site, scan)[-1]["id"])
        names = [roi.ROIName.replace("~", "") for roi in rtstruct.StructureSetROISequence]
        assert names == ["Parotid_L", "Parotid_R", "Larynx"]
        assert rtstruct.ROIContourSequence[-1].ROIDisplayColor == [1, 2, 3]


def test_a_first_ct_has_the_identity_that_it_has_where_nothing_is_inherited(site):
    site.take([*(first := ct()), planned(first)])
    site.configure()
    site.take(first)
    assert site.states() == ["sending"]


def test_the_latest_approved_set_counts_until_it_is_rejected(site):
    scans = [ct(week) for week in range(4)]
    sets = [
        planned(scan, {"GTV": tumour(columns)}, approval=approval)
        for scan, columns, approval in zip(scans, (2, 3, 4), ("APPROVED", "APPROVED", ""))  # noqa: B905
    ]

    def used():
        site.route()
        with site.archive.reading() as db:
            job = db.get_one(Job, jobs_on(site, scans[3])[-1]["id"])
            return db.get_one(Instance, job.inputs["earlier"][0]).sop_uid

    site.receive([*sets, *itertools.chain(*scans)])
    assert used() == sets[1].SOPInstanceUID
    assert "not approved" in said_of(jobs_on(site, scans[3])[-1])
    site.receive([under_new_uids(sets[1], ApprovalStatus="REJECTED")])
    assert used() == sets[0].SOPInstanceUID


def test_other_softwares_unapproved_contours_are_not_inherited(site):
    drawing = drawn_by("AUTOMATIC", planned(first := ct(), {"GTV": tumour()}, approval=""))
    site.take([*first, drawing, *ct(4)])
    assert site.states() == ["sending", "sending"]


def test_the_nodes_own_set_is_inherited_once_a_target_is_added_to_it(site):
    site.take([*(first := ct()), *(later := ct(4))])
    organs = {"Parotid_L": 700, "Parotid_R": 800, "Brainstem": 900}
    masks = {name: toy_image() == level for name, level in organs.items()}
    site.take([planned(first, masks, approval="")])
    assert len(site.jobs()) == 2
    site.take([planned(first, masks | {"GTVp": tumour()}, approval="")])
    assert "GTVp" in carried_in(jobs_on(site, later)[-1])


def test_a_set_whose_ct_is_absent_or_unusable_is_named(site):
    site.take([planned(first := ct())])
    site.take(later := ct(4))
    assert site.states() == ["sending"]
    assert "CT is not here" in said_of(site.jobs()[0])
    site.take([*first[:5], *first[7:], *(third := ct(5))])
    (job,) = jobs_on(site, third)
    assert job["state"] == "held"
    assert "were not carried over" in said_of(job)
    assert len(jobs_on(site, later)) == 1


def test_the_clinics_registration_is_the_start_unless_it_comes_after_the_release(site):
    shift, turn = np.eye(4), np.array([[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    shift[:3, 3] = 10, 0, 0
    site.take([*(first := ct()), planned(first), *(later := ct(4))])
    site.take([sent := registration(first[0], later[0], shift, turn)])
    (job,) = jobs_on(site, later)
    written = read_header(site.archive.result_folder(job["id"]).path / "plain" / "REG.dcm")
    frames = later[0].FrameOfReferenceUID, first[0].FrameOfReferenceUID
    assert reg.read_registration(written).between(*frames) @ [1, 2, 3, 1] == pytest.approx(
        [-2, 11, 3, 1]
    )
    assert site.verdict(sent)["status"] == "registration"
    site.actions.release(job["id"])
    site.take([registration(later[0], first[0], shift)])
    assert len(jobs_on(site, later)) == 1


@pytest.mark.parametrize("matrix", [np.diag([-1, 1, 1, 1]), np.zeros((4, 4)), np.eye(3)])
def test_a_registration_that_is_no_motion_is_unusable(site, matrix):
    site.take([sent := registration(ct()[0], ct(1)[0], matrix)])
    assert site.verdict(sent)["status"] == "unusable"
    assert "does not describe a movement" in site.reasons(sent)


def test_registrations_go_to_those_who_ask_and_are_kept_like_other_results(
    site, contourd, tmp_path
):
    folders = {"all": '"RTSTRUCT", "REG"', "rigid": '"REG-rigid"', "none": '"SR"'}
    more = (f'[folders.{n}]\npath = "{n}"\nsend = [{kinds}]\n' for n, kinds in folders.items())
    inheriting(site, "".join(more))
    site.take([*(first := ct()), planned(first), *(later := ct(4))])
    site.actions.release(job := jobs_on(site, later)[0]["id"])
    sent = {}
    for name in folders:
        (tmp_path / name).mkdir()
        site.deliver(name)
        files = (tmp_path / name).glob("P/REG*")
        sent[name] = {read_header(path).dataset.SOPClassUID for path in files}
    both = {uid.SpatialRegistrationStorage, uid.DeformableSpatialRegistrationStorage}
    assert sent == {"all": both, "rigid": {uid.SpatialRegistrationStorage}, "none": set()}
    assert sum("REG-deformable" in str(entry) for entry in site.trail()) == 2
    (site.archive.result_folder(job).path / "plain" / "REG-deformable.dcm").write_bytes(b"changed")
    assert contourd("verify")[0] == 1


def test_another_sets_structures_are_named_and_another_patients_ct_is_let_go(site):
    organs = planned(first := ct(), {"Larynx": tumour()}, StructureSetDate="20990101")
    site.receive([*first, planned(first), organs, *(later := ct(4))])
    site.route()
    assert "only in another set: Larynx." in said_of(jobs_on(site, later)[0])
    first[0].PatientID = "Q"
    site.receive(first[:1])
    site.route()
    (job,) = jobs_on(site, later)
    assert "their CT is not here" in said_of(job)


def test_two_cts_in_one_frame_get_their_contours_and_no_registration_object(site):
    first = ct()
    later = ct(4, FrameOfReferenceUID=first[0].FrameOfReferenceUID)
    site.take([*first, planned(first), *later])
    job = jobs_on(site, later)[-1]
    assert "GTV 70" in carried_in(job)
    assert list(site.archive.result_folder(job["id"]).path.glob("plain/REG*")) == []
    assert reg.NO_REGISTRATION_OBJECT.text in said_of(job)
