from datetime import date

import numpy as np
import pytest
from pydicom import uid

from agent.dicom.files import read
from agent.dicom.write.synthetic import new_study
from agent.results.encodings import PLAIN
from pipelines.contract import Code
from tests.support.findings import codes_of
from tests.support.patients.scans import (
    clinicians,
    layout_of,
    series,
    toy_image,
    under_new_uids,
    values,
)


def test_a_ct_needs_no_description_body_part_or_primary_flag(site):
    slices = series(ImageType=["DERIVED", "SECONDARY"], InstanceNumber=1)
    site.take(slices)
    assert site.verdict(slices[0])["verdicts"][0]["job"] == 1


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"DistanceSourceToPatient": 1000}, "cone_beam is true"),
        ({"ManufacturerModelName": "On-Board Imager"}, "cone_beam is true"),
        ({"KVP": 3500}, "cone_beam is true"),
        ({"SeriesDescription": "Thorax, Gated, 50.0%"}, "breathing_phase is true"),
        ({"NominalPercentageOfRespiratoryPhase": 0}, "breathing_phase is true"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MIP"]}, "projection is true"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "plane is coronal"),
        ({"RescaleType": "MGML"}, "hounsfield is false"),
        ({"RescaleSlope": 0}, "RescaleSlope is missing or 0"),
        ({"modality": "MR"}, "Modality is MR; the rule wants CT"),
    ],
)
def test_what_is_no_planning_ct_gets_its_reason_and_no_job(site, tags, reason):
    slices = series(**tags)
    site.take(slices)
    assert reason in site.reasons(slices[0])
    assert site.jobs() == []


def test_the_strength_of_an_iterative_reconstruction_is_no_breathing_phase(site):
    site.take(series(SeriesDescription="HN 2.5mm ASIR 40%"))
    assert site.states() == ["sending"]


def test_a_gap_waits_with_its_place_named_until_it_is_filled(site):
    slices = series()
    site.take(slices[:4] + slices[5:])
    assert site.verdict(slices[0])["status"] == "unusable"
    assert "between slices 4 and 5 (z = 109 and 115 mm)" in site.reasons(slices[0])
    site.take(slices[4:5])
    assert [job["revision"] for job in site.jobs()] == [1]


def test_a_resend_is_no_new_work_in_any_encoding(site):
    slices = series()
    site.take(slices)
    site.take(slices)
    for dataset in slices:
        dataset.compress(uid.RLELossless, generate_instance_uid=False)
        dataset.AccessionNumber = "from the PACS"
    site.take(slices)
    assert len(site.jobs()) == 1


def test_other_content_under_a_known_uid_is_held(site):
    slices = series()
    site.take(slices)
    slices[0].PixelData = slices[3].PixelData[:2] + b"\1" + slices[0].PixelData[3:]
    site.take(slices[:1])
    assert site.states() == ["withdrawn", "held"]
    assert codes_of(site.jobs()[1])[0] == Code.INPUT_CHANGED


@pytest.mark.parametrize("order", [1, -1])
def test_one_series_of_a_scan_is_contoured_whichever_comes_first(site, order):
    study = new_study("P")
    soft, sharp = series(study=study), series(study=study, ConvolutionKernel="BONE")
    for slices in (soft, sharp)[::order]:
        site.take(slices)
    (standing,) = [job for job in site.jobs() if job["state"] == "released"]
    assert standing["series_uid"] == soft[0].SeriesInstanceUID


@pytest.mark.parametrize("together", [True, False])
def test_the_next_best_series_is_taken_when_the_best_shows_nothing(site, together):
    study = new_study("P")
    head, chest = series(study=study), series(toy_image(empty=True, slices=30), study)
    site.receive(head)
    if not together:
        site.route()
    site.take(chest)
    ends = {job["series_uid"]: job["state"] for job in site.jobs()}
    assert ends == {head[0].SeriesInstanceUID: "released", chest[0].SeriesInstanceUID: "skipped"}


def test_a_peer_may_be_limited_to_some_rules(site):
    site.configure(scanner="rules = []")
    site.take(slices := series())
    assert Code.PEER_BARRED in site.codes(slices[0])


def test_rules_can_ask_about_any_keyword_and_the_peer(site):
    site.configure(
        rule='when = { StationName = "sim*", peer = "scanner", KVP = { at_least = 100 } }'
    )
    site.take(series(StationName="SIM2", KVP=120))
    site.take(other := series(StationName="DIAG", KVP=80))
    assert len(site.jobs()) == 1
    cause, further = site.verdict(other[0])["verdicts"][0]["reasons"]
    assert cause.startswith("StationName is DIAG; the rule wants sim*. To have such a series taken")
    assert further == "KVP is 80.0; the rule wants at least 100."


@pytest.mark.parametrize(
    ("slices", "code", "detail"),
    [
        (lambda: series(PatientBirthDate=f"{date.today().year - 9}0101"), Code.CHILD, "18"),
        (lambda: series(PatientBirthDate="", PatientAge="017Y"), Code.CHILD, "18"),
        (
            lambda: series(ImagesInAcquisition=20),
            Code.INCOMPLETE_SCAN,
            "announced 20 images, but 12 arrived",
        ),
        (
            lambda: series(toy_image(slices=24))[::2],
            Code.INCOMPLETE_SCAN,
            "those between them may be missing",
        ),
    ],
)
def test_doubts_in_the_headers_hold_a_result(site, slices, code, detail):
    site.take(slices())
    (job,) = site.jobs()
    assert job["state"] == "held"
    assert codes_of(job)[0] == code
    assert detail in job["findings"][0]["text"]


def test_an_anonymisers_age_of_zero_and_lossy_pixels_hold_nothing(site):
    site.take(series(PatientBirthDate="", PatientAge="000Y", LossyImageCompression="01"))
    (job,) = site.jobs()
    assert job["state"] == "released"
    assert "lossy" in job["findings"][0]["text"]


def test_recent_studies_are_routed_and_sent_first(site, tps):
    site.receive(series(study=new_study("old", date(2019, 1, 1))))
    site.take(series(study=new_study("today")))
    site.deliver()
    assert [each.PatientID for each in tps.received[::3]] == ["today", "old"]


@pytest.mark.parametrize("modality", ["RTSTRUCT", "SEG", "SR"])
def test_own_output_is_known_when_it_comes_back(site, modality):
    site.take(series())
    ours = read(site.archive.result_folder(1).path / PLAIN.name / f"{modality}.dcm")
    site.take([ours])
    assert site.verdict(ours)["status"] == "own output"


@pytest.mark.parametrize(
    ("edit", "approval", "is_own"),
    [(False, "UNAPPROVED", True), (True, "UNAPPROVED", False), (False, "APPROVED", False)],
)
def test_a_copy_is_the_nodes_until_it_is_edited_or_approved(site, tmp_path, edit, approval, is_own):
    site.take(slices := series())
    array = values(toy_image())
    masks = {"Lt Parotid": array == 700, "renamed": array == 800, "GTV": np.roll(array, 3) == 900}
    masks["Lt Parotid"][4, 14:17, 24] = edit
    copy = clinicians(masks, layout_of(slices, tmp_path / "ct").only_stack())
    site.take([copy := under_new_uids(copy, ApprovalStatus=approval)])
    assert (Code.OWN_OUTPUT in site.codes(copy)) == is_own


def test_a_result_never_goes_out_under_a_patient_who_was_since_corrected(site, tps):
    site.take(slices := series(study=new_study("wrong")))
    for dataset in slices:
        dataset.PatientID, dataset.StudyInstanceUID = "right", "1.2.3"
    site.take(slices)
    site.deliver()
    jobs = [(job["patient_id"], job["state"]) for job in site.jobs()]
    assert jobs == [("wrong", "withdrawn"), ("right", "held")]
    assert tps.received == []


def test_a_copy_that_a_planning_system_has_rewritten_is_no_new_work(site):
    site.take(slices := series())
    for dataset in slices:
        dataset.PatientName, dataset.PatientBirthDate = f"{dataset.PatientName}^^".upper(), ""
        dataset.ImagePositionPatient[2] += 0.04
        dataset.PixelData, dataset.RescaleIntercept = (dataset.pixel_array + 1000).tobytes(), -1000
    site.take(slices)
    assert site.states() == ["sending"]


def test_a_resend_can_supply_what_a_verdict_asked_for(site):
    site.take(slices := series(FrameOfReferenceUID=""))
    for dataset in slices:
        dataset.FrameOfReferenceUID = "1.2.3"
    site.take(slices)
    assert site.states() == ["sending"]


def test_a_copy_from_a_limited_peer_does_not_cancel_the_scanners(site):
    site.configure(more="rules = []")
    site.receive(slices := series())
    site.receive(slices, "tps")
    site.work()
    assert site.states() == ["sending"]


def test_after_a_rejection_the_next_series_is_offered_but_held(site):
    study = new_study("P")
    site.take(series(toy_image(cut=True), study) + series(study=study, ConvolutionKernel="BONE"))
    site.actions.reject(1, "cut off")
    site.work()
    assert site.states() == ["rejected", "held"]


@pytest.mark.parametrize(
    ("together", "states"), [(True, ["sending"]), (False, ["withdrawn", "sending"])]
)
def test_a_protocols_rule_takes_the_whole_scan_though_one_series_names_it(site, together, states):
    site.configure('[rules.larynx]\ninstead_of = "planning-ct"\nwhen.SeriesDescription = "larynx"')
    study = new_study("P")
    site.receive(series(study=study, SeriesDescription="iMAR"))
    if not together:
        site.work()
    site.take(series(study=study, SeriesDescription="Larynx"))
    assert site.states() == states
    assert site.jobs()[-1]["rule"] == "larynx"
