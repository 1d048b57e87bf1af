"""Only a clinician's contours are baselines, reviews, search boxes or training cases."""

import pytest
from pydicom import uid

from agent.archive.clinical import baselines
from agent.archive.tables import Job
from agent.demo.tps import draw_structures, reviewed
from agent.dicom.files import read
from agent.reports.listings.baselines import list_baseline
from agent.training.archive_cases import reviewed_scans
from agent.training.folder_cases import read_case
from pipelines.contract import InputError
from tests.agent.inputs.priors.test_baseline import left_before, smaller
from tests.agent.routing.structure_sets.test_review import NAMES, WIDER, rulings, wider_gland
from tests.support.patients.dynamics import flat, time_points
from tests.support.patients.scans import (
    drawn_by,
    encoded,
    layout_of,
    save,
    series,
    toy_image,
    under_new_uids,
    values,
)
from tests.support.patients.visits import drawn, t2

EARLY, APPROVED = {"StructureSetDate": "20240102"}, {"ApprovalStatus": "APPROVED"}


def again(rtstruct, status, same_uid=False):
    uids = {"SeriesInstanceUID": uid.generate_uid()}
    if same_uid:
        uids = {"SOPInstanceUID": rtstruct.SOPInstanceUID}
    return under_new_uids(rtstruct, ApprovalStatus=status, **uids)


def states(site):
    with site.archive.reading() as db:
        found = baselines.find_baselines(db, None)
        return [list_baseline(db, each).state for each in reversed(found)]


@pytest.mark.parametrize(
    ("status", "algorithm", "cause"),
    [
        ("REJECTED", "MANUAL", "is REJECTED"),
        ("UNAPPROVED", "AUTOMATIC", "Other software drew 'Lt Parotid'"),
        ("UNAPPROVED", "MANUAL", "approved baseline 1 stays"),
    ],
)
def test_a_later_set_does_not_displace_an_approved_one(site, status, algorithm, cause):
    site.take([*(before := t2()), drawn(before, **EARLY, **APPROVED)])
    later = drawn_by(algorithm, drawn(before, smaller(), ApprovalStatus=status))
    site.take([later, *t2(3)])
    assert site.states() == ["sending"]
    assert left_before(site.jobs()[0]) == 2.592
    assert cause in site.reasons(later)


@pytest.mark.parametrize("same_uid", [True, False])
def test_a_baseline_that_is_rejected_later_takes_its_unsent_results_along(site, same_uid):
    site.take([*(before := t2()), first := drawn(before, **APPROVED), *t2(3)])
    site.take([again(first, "REJECTED", same_uid)])
    assert site.states() == ["withdrawn"]
    assert states(site) == ["dropped"]
    with pytest.raises(InputError, match="replaced or retired"):
        site.actions.retry(1)
    with pytest.raises(InputError, match="was rejected"), site.archive.writing() as db:
        baselines.choose(db, 1, "test")
    site.take([again(first, "APPROVED")])
    assert site.states() == ["withdrawn", "sending"]


def test_a_rejection_that_comes_before_the_draft_still_counts(site):
    draft = drawn(before := t2())
    site.take([again(draft, "REJECTED")])
    site.take([*before, draft])
    assert states(site) == []
    assert "also sent as REJECTED" in site.reasons(draft)


def test_a_drafts_glands_fall_with_the_set_that_they_went_into(site):
    glands, before = {"Parotid_L": toy_image() == 700}, t2()
    draft, final = (draw_structures(glands | {"GTV": toy_image() == n}, before) for n in (800, 900))
    site.take([*before, draft, final])
    site.take([again(final, "REJECTED", same_uid=True)])
    assert states(site) == ["dropped"]


@pytest.mark.parametrize("same_uid", [True, False])
def test_a_search_box_falls_with_its_set(site, same_uid):
    points = time_points(NumberOfTemporalPositions=7)
    site.take([box := draw_structures({"DCE_Search": toy_image() == 700}, points[0])])
    site.take(flat(points))
    site.take([rejected := again(box, "REJECTED", same_uid)])
    with site.archive.reading() as db:
        assert db.get_one(Job, 2).inputs["box"] == []
    assert site.states()[0] == "withdrawn"
    assert site.verdict(rejected)["status"] == "no match"


def test_of_a_mixed_set_only_the_clinicians_gland_is_followed(site):
    site.take([*(before := t2()), drawn_by("AUTOMATIC", drawn(before), ["parotid_R"]), *t2(3)])
    (job,) = site.jobs()
    assert [each["name"] for each in job["structures"]] == ["Parotid_L"]
    assert any("Parotid_R is left out" in each["text"] for each in job["findings"])


def test_another_vendors_automatic_seg_is_no_baseline(site, tmp_path):
    stack = layout_of(before := t2(), tmp_path / "t2").only_stack()
    seg = read(encoded({"Parotid_L": values(toy_image()) == 700}, stack, tmp_path)["SEG"])
    seg.Manufacturer = seg.SegmentSequence[0].SegmentAlgorithmName = "Other"
    site.take([*before, seg])
    assert states(site) == []
    assert "AUTOMATIC" in site.reasons(seg)


def test_a_retired_baseline_stays_so_under_any_export_of_its_glands(site):
    site.take([*(before := t2()), drawn(before, **EARLY), wrong := drawn(before, smaller())])
    with site.archive.writing() as db:
        baselines.retire(db, 2, "test")
    site.take([again(wrong, "UNAPPROVED"), *t2(3)])
    assert states(site) == ["in use", "retired"]
    assert left_before(site.jobs()[0]) == 2.592


@pytest.mark.parametrize("same_uid", [True, False])
def test_a_review_that_is_rejected_later_gives_way_to_the_one_before(site, same_uid):
    site.take(series())
    site.take([under_new_uids(reviewed(site.result(), {}), **EARLY)])
    site.take([edit := reviewed(site.result(), WIDER)])
    site.take([again(edit, "REJECTED", same_uid)])
    assert rulings(site) == dict.fromkeys(NAMES, "accepted")


def test_another_vendors_contours_are_no_review_until_they_are_approved(site):
    site.take(scan := series())
    site.take([theirs := drawn_by("AUTOMATIC", draw_structures({NAMES[0]: wider_gland()}, scan))])
    with pytest.raises(InputError, match="No clinician's contours"):
        reviewed_scans(site.archive, NAMES)
    site.take([again(theirs, "APPROVED")])
    assert rulings(site) == {"Parotid_L": "edited"}


def test_another_vendors_contour_beside_the_nodes_own_is_no_review(site):
    site.take(scan := series())
    masks = {"Parotid_L": toy_image() == 700, "Left parotid": wider_gland()}
    both = drawn_by("AUTOMATIC", draw_structures(masks, scan))
    both.StructureSetROISequence[0].ROIDescription = "contourd toy 7"
    site.take([both])
    assert rulings(site) == {}
    assert "Other software drew 'Left parotid'" in site.reasons(both)


def test_an_edit_of_the_nodes_contour_counts_though_its_marks_are_gone(site):
    site.take(scan := series())
    edit = toy_image() == 700
    edit[19:22, 6:14, 2:5] = 1
    site.take([drawn_by("AUTOMATIC", draw_structures({"Parotid_L": edit}, scan))])
    assert rulings(site) == {"Parotid_L": "edited"}


def test_a_case_folder_teaches_only_a_clinicians_contours(tmp_path):
    rtstruct = drawn_by("AUTOMATIC", drawn(scan := series()), ["parotid_R"])
    save([*scan, rtstruct], tmp_path)
    assert list(read_case(tmp_path, NAMES).masks) == ["Parotid_L"]
    save([again(rtstruct, "REJECTED")], tmp_path)
    with pytest.raises(InputError, match="A REJECTED set does not count"):
        read_case(tmp_path, NAMES)
