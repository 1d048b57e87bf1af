import copy
import json

import pytest

from agent.config.node import Retention
from agent.demo.tps import draw_structures, reviewed
from agent.dicom.write.synthetic import new_study
from agent.maintenance.retention import apply_retention
from agent.reports.agreement.monthly import agreement_by_month, recent_and_usual_dice
from agent.training.archive_cases import reviewed_scans
from pipelines.imaging.geometry import volume_cm3
from tests.support.patients.scans import series, toy_image

NAMES = ("Parotid_L", "Parotid_R", "Brainstem")
WIDER = {"Parotid_L": 1.6}


def agreement(site):
    with site.archive.reading() as db:
        return {row.structure: dict(row) for row in agreement_by_month(db)}


def rulings(site):
    words = "accepted", "edited", "untouched"
    return {name: word for name, row in agreement(site).items() for word in words if row[word]}


def wider_gland():
    """Ours is 6 x 8 x 6 voxels of 1.5 x 2 x 3 mm. This one is three columns wider."""
    mask = toy_image() == 700
    mask[19:22, 6:14, 2:8] = 1
    return mask


def test_an_unreviewed_echo_is_no_review(site):
    site.take(series())
    site.take([echo := reviewed(site.result(), {}, approved=False)])
    assert site.verdict(echo)["status"] == "own output"
    assert agreement(site) == {}


def test_approved_contours_are_accepted_unchanged(any_site, contourd):
    any_site.take(series())
    any_site.take([reviewed(any_site.result(), {})])
    assert rulings(any_site) == dict.fromkeys(NAMES, "accepted")
    for row in json.loads(contourd("agreement", "--json")[1]):
        scores = row["dice"], row["surface_dice"], row["hd95_mm"], row["added_path_mm"]
        assert row["model"] == "toy 7"
        assert scores == (1, 1, 0, 0)


def test_an_echo_that_is_approved_under_its_own_uid_is_accepted(site):
    site.take(series())
    site.take([echo := site.result()])
    echo.ApprovalStatus = "APPROVED"
    site.take([echo])
    assert rulings(site) == dict.fromkeys(NAMES, "accepted")


def test_an_edit_is_told_from_what_was_left_alone(site):
    site.take(series())
    site.take([reviewed(site.result(), WIDER, approved=False)])
    assert rulings(site) == dict(zip(NAMES, ("edited", "untouched", "untouched"), strict=True))


@pytest.mark.parametrize("set_first", [False, True])
def test_a_clinicians_own_contours_are_scored_in_either_order(site, set_first):
    scan = series()
    for part in [scan, [draw_structures({"Lt Parotid": wider_gland()}, scan)]][
        :: 1 - 2 * set_first
    ]:
        site.take(part)
    (row,) = agreement(site).values()
    assert row["structure"] == "Parotid_L"
    assert row["edited"] == 1
    assert row["dice"] == 0.8
    assert row["added_path_mm"] == pytest.approx(6 * (16 + 2 * 2.5), rel=0.1)


def test_an_edit_under_the_destinations_own_name_is_seen(site, tps):
    site.configure('[peers.tps.structures]\nParotid_L = { name = "AI_LP" }')
    site.take(series())
    site.deliver()
    site.take([reviewed(tps.received[0], {"AI_LP": 1.6}, approved=False)])
    assert rulings(site)["Parotid_L"] == "edited"


def test_a_clinicians_contour_counts_where_ours_was_kept_beside_it(site):
    site.take(scan := series())
    both = {"Parotid_L": toy_image() == 700, "Left parotid": wider_gland()}
    site.take([draw_structures(both, scan)])
    assert rulings(site) == {"Parotid_L": "edited"}


@pytest.mark.parametrize("order", [1, -1])
def test_the_set_that_was_drawn_last_stands_and_counts_once(site, order):
    site.take(series())
    draft, final = reviewed(site.result(), WIDER), reviewed(site.result(), {})
    draft.StructureSetDate = "20200101"
    for each in [draft, final, copy.deepcopy(final)][::order]:
        site.take([each])
    row = agreement(site)["Parotid_L"]
    assert row["reviews"] == 1
    assert row["accepted"] == 1


def test_a_later_result_is_not_scored_against_an_earlier_review(site):
    site.take(series())
    site.take([returned := reviewed(site.result(), WIDER)])
    site.actions.retry(1)
    site.work()
    site.take([returned])
    assert agreement(site)["Parotid_L"]["reviews"] == 1
    assert site.events().count("review recorded") == 1


@pytest.mark.parametrize("order", [1, -1])
def test_a_structure_that_the_approved_set_lacks_was_deleted_from_the_draft(site, order):
    site.take(scan := series())
    draft = reviewed(site.result(), WIDER, approved=False)
    final = draw_structures({"Parotid_L": wider_gland()}, scan)
    draft.StructureSetDate, final.ApprovalStatus = "20200101", "APPROVED"
    for each in [draft, final][::order]:
        site.take([each])
    assert rulings(site) == {"Parotid_L": "edited"}


@pytest.mark.parametrize("approval", ["APPROVED", "UNAPPROVED"])
def test_a_second_set_with_one_roi_leaves_the_other_reviews(site, approval):
    site.take(scan := series())
    first = reviewed(site.result(), {})
    second = draw_structures({"Parotid_L": wider_gland()}, scan)
    first.StructureSetDate, second.ApprovalStatus = "20200101", approval
    site.take([first])
    site.take([second])
    assert rulings(site) == dict.fromkeys(NAMES, "accepted") | {"Parotid_L": "edited"}


def test_an_independent_contour_on_coarse_pixels_is_no_accepted_one(site):
    image = toy_image()
    image.SetSpacing((4.5, 4.5, 3))
    site.take(scan := series(image))
    own = image == 900  # 5 x 5 pixels, here moved by one
    own[13:14, :, :], own[18:19, 16:21, 2:9] = 0, 1
    approved = draw_structures({"Brainstem": own}, scan)
    approved.ApprovalStatus = "APPROVED"
    site.take([approved])
    assert rulings(site) == {"Brainstem": "edited"}


def test_a_contour_that_was_left_alone_does_not_displace_an_edit(site):
    site.take(series())
    edit = reviewed(site.result(), WIDER)
    edit.StructureSetDate = "20200101"
    site.take([edit])
    site.take([reviewed(site.result(), {"Brainstem": 1.6}, approved=False)])
    assert rulings(site) == dict(zip(NAMES, ("edited", "accepted", "edited"), strict=True))


def test_no_model_is_scored_against_a_contour_that_was_left_alone(site):
    site.take(series())
    site.take([reviewed(site.result(), WIDER, approved=False)])
    ((read,),) = reviewed_scans(site.archive, NAMES).values()
    assert read().unchecked == {"Parotid_R", "Brainstem"}


def test_a_partly_drawn_organ_is_not_scored(site):
    site.take(scan := series())
    site.take([draw_structures({"Parotid~_L": wider_gland(), "Brainstem": wider_gland()}, scan)])
    assert list(rulings(site)) == ["Brainstem"]


def test_a_set_that_is_corrected_to_another_patient_takes_its_review_along(site):
    site.take(series())
    site.take([returned := reviewed(site.result(), WIDER)])
    returned.PatientID = "OTHER"
    site.take([returned])
    assert agreement(site) == {}


def test_contours_that_are_exported_again_after_a_retry_count_once(site):
    site.take(series())
    site.take([reviewed(site.result(), WIDER)])
    site.actions.retry(1)
    site.work()
    site.take([reviewed(site.result(), WIDER)])
    assert agreement(site)["Parotid_L"]["reviews"] == 1


def test_an_edit_is_paired_with_the_result_that_was_sent(site, tps):
    site.take(scan := series())
    site.deliver()
    site.actions.retry(1)
    site.work()
    site.take([edit := draw_structures({"Parotid_L": wider_gland()}, scan)])
    assert "It reviews job 1:" in site.reasons(edit)


def test_a_patients_scans_with_and_without_issuer_stay_on_one_side_of_a_split(site):
    for issuer in ("", "HOSPITAL"):
        site.take(scan := series(IssuerOfPatientID=issuer))
        site.take([draw_structures({"Parotid_L": wider_gland()}, scan)])
    ((name, readers),) = reviewed_scans(site.archive, NAMES).items()
    assert [read().name for read in readers] == [name, name]


def test_another_patients_set_is_not_paired(site):
    site.take(series())
    returned = reviewed(site.result(), WIDER)
    returned.PatientID = "OTHER"
    site.take([returned])
    assert agreement(site) == {}


def test_recent_reviews_are_set_against_those_before(any_site, monkeypatch):
    monkeypatch.setattr("agent.reports.agreement.monthly.RECENT", 2)
    for number in range(4):
        any_site.take(scan := series(study=new_study(f"P{number}")))
        drawn = draw_structures({"Parotid_L": wider_gland()}, scan)
        any_site.take([drawn if number >= 2 else reviewed(any_site.result(number + 1), {})])
    with any_site.archive.reading() as db:
        dices = recent_and_usual_dice(db)
    found = [dices["toy", "Parotid_L", window] for window in ("usual", "recent")]
    assert found == pytest.approx([1, 0.8])


def test_a_reviewed_ct_is_a_training_case_until_its_patient_is_erased(
    any_site, contourd, monkeypatch
):
    any_site.take(scan := series())
    any_site.actions.cancel(1)
    masks = {"Lt Parotid": wider_gland(), "Spinal cord": toy_image() == 900}
    any_site.take([draw_structures(masks | {"Parotid~_R": toy_image() == 800}, scan)])
    monkeypatch.setattr("agent.maintenance.retention.YOUNGEST_SECONDS", 0)
    apply_retention(any_site.archive, Retention(most_gb=1e-9))
    ((read,),) = reviewed_scans(any_site.archive, [*NAMES, "SpinalCord"]).values()
    volumes = {name: volume_cm3(mask) for name, mask in read().masks.items()}
    assert volumes == pytest.approx({"Parotid_L": 3.888, "SpinalCord": 1.575})
    contourd("erase", "P1", "--yes")
    assert agreement(any_site) == {}
