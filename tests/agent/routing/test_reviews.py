import copy
import json

import pytest

from agent.archive.retention import apply_retention
from agent.archive.reviews import agreement_by_month, recent_and_usual_dice
from agent.cases.kept import reviewed_scans
from agent.config import Retention
from agent.demo.scanner import new_study
from agent.demo.tps import draw_structures, reviewed
from pipelines.geometry import volume_cm3
from tests.support.scans import series, toy_image

NAMES = ("Parotid_L", "Parotid_R", "Brainstem")
WIDER = {"Parotid_L": 1.6}


def agreement(site):
    with site.archive.reading() as db:
        return {row["structure"]: row for row in agreement_by_month(db)}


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
    assert (site.verdict(echo)["status"], agreement(site)) == ("own output", {})


def test_approved_contours_are_accepted_unchanged(any_site, contourd):
    any_site.take(series())
    any_site.take([reviewed(any_site.result(), {})])
    assert rulings(any_site) == dict.fromkeys(NAMES, "accepted")
    for row in json.loads(contourd("agreement", "--json")[1]):
        scores = row["dice"], row["surface_dice"], row["hd95_mm"], row["added_path_mm"]
        assert (row["model"], scores) == ("toy 7", (1, 1, 0, 0))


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
    assert (row["structure"], row["edited"], row["dice"]) == ("Parotid_L", 1, 0.8)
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
    assert (row["reviews"], row["accepted"]) == (1, 1)


def test_a_later_result_is_not_scored_against_an_earlier_review(site):
    site.take(series())
    site.take([returned := reviewed(site.result(), WIDER)])
    site.actions.retry(1)
    site.work()
    site.take([returned])
    assert (agreement(site)["Parotid_L"]["reviews"], site.events().count("review recorded")) == (
        1,
        1,
    )


def test_another_patients_set_is_not_paired(site):
    site.take(series())
    returned = reviewed(site.result(), WIDER)
    returned.PatientID = "OTHER"
    site.take([returned])
    assert agreement(site) == {}


def test_recent_reviews_are_set_against_those_before(any_site, monkeypatch):
    monkeypatch.setattr("agent.archive.reviews.RECENT", 2)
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
    monkeypatch.setattr("agent.archive.retention.YOUNGEST_SECONDS", 0)
    apply_retention(any_site.archive, Retention(most_gb=1e-9))
    ((read,),) = reviewed_scans(any_site.archive, [*NAMES, "SpinalCord"]).values()
    volumes = {name: volume_cm3(mask) for name, mask in read().masks.items()}
    assert volumes == pytest.approx({"Parotid_L": 3.888, "SpinalCord": 1.575})
    contourd("erase", "P1", "--yes")
    assert agreement(any_site) == {}
