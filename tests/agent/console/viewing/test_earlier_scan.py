"""A re-plan's earlier CT, beside the new one and fused with it."""

from datetime import date

import numpy as np
import pytest
import toy

from agent.archive.integrity import DamageError
from agent.archive.tables import Job
from agent.dicom.write.synthetic import new_study
from pipelines.contract import InputError
from tests.agent.console.viewing.test_viewer import GLAND_GREY, enclosed, pixels, viewer_of
from tests.support.console import Person, add_users, serving_console
from tests.support.damage import flip_a_bit
from tests.support.patients.plans import ct, inheriting, planned, replanned, toy_warp
from tests.support.patients.scans import toy_image
from tests.support.patients.visits import t2
from tests.support.releases import OldRelease

MM, SHAPE = (1.5, 2), (24, 32)
GLAND = np.zeros(SHAPE, bool)
GLAND[6:14, 22:28] = True


@pytest.fixture
def replan(site, monkeypatch):
    def replan(shifts=None, first=None, later=None):
        inheriting(site)
        return replanned(site, monkeypatch, shifts or toy_warp(), first or ct(), later or ct(4))

    return replan


def test_the_earlier_ct_has_its_own_contours_at_the_level_that_the_warp_gives(site, replan):
    viewer = viewer_of(site, replan(toy_warp((3, 0, 6))))
    shown = viewer.earlier_cut(2, (25, 10, 4), "bone")
    assert shown["caption"] == "Earlier CT of 2024-01-01, drawn by Ito, Aya"
    assert shown["title"] == "Axial 7 of 12"
    assert shown["shift"] == pytest.approx([3, 0, 6])
    assert shown["outlines"].keys() == {"Parotid_L", "GTV 70"}  # the first was "Lt Parotid"
    assert (enclosed(shown["outlines"]["Parotid_L"], MM, SHAPE) == GLAND).all()
    assert viewer.earlier_cut(2, (25, 22, 4), "bone")["title"] == "Axial 5 of 12"  # rigid there


@pytest.mark.parametrize("is_one_frame", [False, True])
def test_the_fusion_follows_the_stored_warp_and_no_farther(site, replan, is_one_frame):
    first = ct()
    frame = {"FrameOfReferenceUID": first[0].FrameOfReferenceUID} if is_one_frame else {}
    viewer = viewer_of(site, replan(first=first, later=ct(4, **frame)))
    shown = viewer.fused_cut(2, 4, "bone", False)
    grey, opacity = np.moveaxis(pixels({"image": shown["warped"]}), -1, 0)
    assert ((grey == GLAND_GREY) == np.roll(GLAND, -2, 1)).all()
    assert ((pixels(shown) == GLAND_GREY) == GLAND).all()
    reach = np.zeros(SHAPE, bool)
    reach[:20, :30] = True  # the warp ends at a row, and the earlier CT at a column
    assert ((opacity > 0) == reach).all()
    assert (enclosed(shown["reach"], MM, SHAPE) == reach).all()
    assert "warped" not in viewer.fused_cut(1, 22, "bone", False)


def test_the_caption_tells_of_a_set_that_is_not_approved(site):
    inheriting(site)
    site.take([*(first := ct()), planned(first, approval="UNAPPROVED"), *ct(4)])
    shown = viewer_of(site, len(site.jobs())).earlier_cut(2, (25, 10, 4), "bone")
    assert shown["caption"].startswith("Earlier CT of 2024-01-01, not approved, ")


def test_a_proposed_baseline_shows_its_planning_ct_in_a_cts_window(site, replan):
    viewer = viewer_of(site, replan(later=t2(study=new_study("P", date(2024, 1, 3)))))
    shown = viewer.earlier_cut(2, (25, 10, 4), "darker")
    assert "Parotid_L" in shown["outlines"]
    assert pixels(shown)[1, 1] == round(255 * 160 / 400)  # water
    warped = viewer.fused_cut(2, 4, "darker", False)["warped"]
    assert pixels({"image": warped})[1, 1, 0] == pixels(shown)[1, 1]


def test_a_fold_is_marked_where_it_lies(site, replan):
    viewer = viewer_of(site, replan(toy_warp(folds_from_column=25)))
    (fold,) = viewer.places_of_folds()
    column, row, level = fold["at"]
    marked = enclosed(viewer.cut(2, level, "bone", False)["folds"], MM, SHAPE)
    assert marked[row, column]
    assert set(np.flatnonzero(marked.any(0))) == {24, 25}
    assert viewer.cut(2, 1, "bone", False)["folds"] == ""


def test_a_job_with_no_stored_registration_still_shows_its_earlier_ct(site, replan):
    number = replan()
    with site.archive.writing() as db:
        job = db.get_one(Job, number)
        job.digests = {name: each for name, each in job.digests.items() if "REG" not in name}
    viewer = viewer_of(site, number)
    assert not viewer.describe()["fusion"]
    assert viewer.earlier_cut(2, (25, 10, 4), "bone")["title"] == "Axial 5 of 12"
    with pytest.raises(InputError, match="no stored registration"):
        viewer.fused_cut(2, 4, "bone", False)


@pytest.mark.parametrize("damaged", ["image", "set", "registration"])
def test_a_damaged_file_is_neither_shown_beside_nor_fused(site, replan, damaged):
    viewer = viewer_of(site, number := replan())
    the_set, *images = site.archive.paths_of(viewer.earlier_ids)
    warp = site.archive.result_folder(number).file("plain/REG-deformable.dcm")
    flip_a_bit({"image": images[7], "set": the_set, "registration": warp}[damaged])
    with pytest.raises(DamageError):
        viewer.earlier_cut(2, (25, 10, 4), "bone")
    with pytest.raises(DamageError):
        viewer.fused_cut(2, 4, "bone", True)
    assert pixels(viewer.cut(2, 4, "bone", True))[10, 25] == GLAND_GREY


@pytest.mark.parametrize("picture", ["earlier", "fused"])
def test_a_look_at_the_earlier_ct_is_audited_once(site, replan, reviewer, picture):
    number = replan(first=(first := ct()))
    place = {"axis": 2, "window": "bone", "index": 4, "x": 1, "y": 1, "z": 4}
    for _ in range(2):
        reviewer.get(f"/jobs/{number}/{picture}", params=place).raise_for_status()
    own, earlier = (each for each in site.trail() if each["event"] == "viewed")
    assert own["details"] == {"job": number}
    assert earlier["details"] == {"job": number, "earlier_scan": True}
    assert earlier["series"] == first[0].SeriesInstanceUID


def test_a_target_in_two_parts_opens_on_one_of_them(site, monkeypatch):
    nodes = toy_image() == toy.RIGHT
    nodes[26:28, 2:4, 3:8] = nodes[26:28, 2:4, 10:11] = 1
    inheriting(site)
    number = replanned(site, monkeypatch, toy_warp(), ct(), ct(4), {"GTVn": nodes})
    assert nodes[viewer_of(site, number).describe()["centres"]["GTVn"]]


@pytest.mark.parametrize(("schema", "with_earlier_scan"), [("0003", []), ("0016", [2, 3])])
def test_every_job_of_an_older_release_opens_with_all_its_panes(
    site, tmp_path, schema, with_earlier_scan
):
    OldRelease(schema, tmp_path / "old").open(site)
    add_users(site)
    compared = []
    with site.archive, serving_console(site), Person(site, "rita") as person:
        for number in (job["id"] for job in site.jobs() if job["structures"]):
            person.get(f"/jobs/{number}").raise_for_status()
            scan = person.get(f"/jobs/{number}/scan").raise_for_status().json()
            place = {"axis": 2, "window": scan["windows"][0], "index": 4, "x": 1, "y": 1, "z": 4}
            panes = {"slice": True, "earlier": scan["earlier"], "fused": scan["fusion"]}
            for pane in filter(panes.get, panes):
                assert person.get(f"/jobs/{number}/{pane}", params=place).json()["outlines"]
            compared += [number] * scan["earlier"]
    assert compared == with_earlier_scan
