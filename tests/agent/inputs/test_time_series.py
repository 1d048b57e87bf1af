import json

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from agent.demo.dce import dce_study
from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study
from pipelines.contract import Code
from tests.support import validation_errors
from tests.support.clocks import Clocks
from tests.support.findings import codes_of
from tests.support.patients.dynamics import SECONDS, T1, as_enhanced, clock, flat, time_points
from tests.support.patients.scans import save, series, toy_image, values
from tests.support.patients.visits import drawn, t2


@pytest.fixture
def wait(site, monkeypatch):
    return Clocks(site, monkeypatch).wait


def box_on(slices, level=700, **changes):
    rtstruct = draw_structures({"dce search": toy_image() == level}, slices)
    rtstruct.update(changes)
    return rtstruct


@pytest.mark.parametrize("one_series", [True, False])
@pytest.mark.parametrize("pause", [30, 70])
def test_a_study_that_trickles_in_yields_one_result(site, wait, one_series, pause):
    points = time_points(one_series=one_series)
    for point in points:
        site.take(point)
        wait(pause)
    assert site.jobs() == []
    assert "more may follow" in site.reasons(points[-1][0])
    wait(2 * pause)
    (job,) = site.jobs()
    assert job["findings"][0]["text"] == str([float(each) for each in SECONDS])
    assert {site.verdict(point[0])["status"] for point in points} == {"routed"}


def test_a_study_that_announces_its_length_does_not_wait(site):
    site.take(as_enhanced(time_points(one_series=True, NumberOfTemporalPositions=7)))
    assert site.states() == ["held"]


def test_a_missing_time_point_is_named_until_it_comes(site, wait):
    points = time_points()
    site.take(flat(points[:2] + points[3:]))
    wait(900)
    assert "Acquisition 3 is missing" in site.reasons(points[0][0])
    site.take(points[2])
    wait(80)
    assert site.states() == ["held"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"uptake": 0}, "contrast_uptake is false"),
        ({"ImageType": ["DERIVED", "PRIMARY", "M", "SUB"]}, "derived_map is true"),
        ({"EchoTime": 30, "RepetitionTime": 1500, "ScanningSequence": "EP"}, "echo-planar"),
        ({"tags": lambda n, at: {}}, "no usable times"),
    ],
)
def test_what_is_no_dce_gets_its_reason(site, wait, options, reason):
    site.take(flat(points := time_points(**options)))
    wait(900)
    assert site.jobs() == []
    assert reason in site.reasons(points[0][0])


def test_subtractions_beside_the_study_are_left_out(site, wait):
    study = new_study("P")
    subtractions = time_points(study=study, ImageType=["DERIVED", "PRIMARY", "M", "SUB"])
    site.take(flat(subtractions + (points := time_points(study=study))))
    wait(900)
    assert [job["series_uid"] for job in site.jobs()] == [points[0][0].SeriesInstanceUID]


@pytest.mark.parametrize(("order", "states"), [(1, ["sent"]), (-1, ["withdrawn", "sent"])])
def test_the_box_may_come_before_or_after_the_images(site, tps, wait, order, states):
    site.configure(more='structures.GTVp.name = "GTV"')
    points = time_points()
    for batch in [[box := box_on(points[0])], flat(points)][::order]:
        site.take(batch)
        wait(900)
    site.deliver()
    assert site.states() == states
    assert site.verdict(box)["status"] == "search box"
    (frame,) = tps.received[0].ReferencedFrameOfReferenceSequence
    (listed,) = frame.RTReferencedStudySequence[0].RTReferencedSeriesSequence
    assert listed.SeriesInstanceUID == points[-1][0].SeriesInstanceUID
    assert [error for path in tps.folder.iterdir() for error in validation_errors(path)] == []


def test_only_a_box_that_has_changed_makes_a_revision(site, wait):
    points = time_points()
    site.take([*flat(points), box_on(points[0], StructureSetDate="20240101")])
    wait(900)
    site.take([box_on(points[0], StructureSetDate="20240102")])
    assert len(site.jobs()) == 1
    site.take([box_on(points[0], 800, StructureSetDate="20240103")])
    assert [job["revision"] for job in site.jobs()] == [1, 2]


def test_further_boxes_join_the_mask_and_maps_go_to_those_who_ask(site, wait, tmp_path):
    folders = {"asks": '"RTSTRUCT", "MAP"', "other": '"SR", "REG"'}
    site.configure(
        "".join(f'[folders.{n}]\npath = "{n}"\nsend = [{k}]\n' for n, k in folders.items())
    )
    points, boxes = (
        time_points(),
        {"DCE_Search": toy_image() == 700, "DCE_Search_2": toy_image() == 800},
    )
    site.take([*flat(points), draw_structures(boxes, points[0])])
    wait(900)
    for name in folders:
        (tmp_path / name).mkdir()
        site.deliver(name)
    asked, other = ([*map(pydicom.dcmread, (tmp_path / n).glob("P/OT*"))] for n in folders)
    drawn = {each.SeriesDescription: np.count_nonzero(each.pixel_array) for each in asked}
    assert len(drawn) == 2
    assert other == []
    assert drawn["contourd Box, 1"] == sum(values(box).sum() for box in boxes.values())
    site.take(asked)
    assert [site.verdict(each)["status"] for each in asked] == ["own output"] * 2


@pytest.mark.parametrize(("start", "is_held"), [(6, True), (7, False)])
def test_boxes_that_run_together_hold_the_result(site, wait, start, is_held):
    points, one, two = time_points(), toy_image() < 0, toy_image() < 0
    one[4:12, 4:12, 1:4] = two[6:14, 6:14, start : start + 3] = 1
    site.take([*flat(points), draw_structures({"DCE_Search": one, "DCE_Search_2": two}, points[0])])
    wait(900)
    (job,) = site.jobs()
    assert (Code.UNUSUAL_INPUT in codes_of(job)) == is_held
    assert (job["state"] == "held") == is_held


def test_a_box_on_a_ct_says_where_to_draw_it(site):
    site.take([box := box_on(series())])
    assert "Draw it on the DCE study's images" in site.reasons(box)


def test_export_writes_one_4d_file_with_its_times(contourd, tmp_path):
    save(flat(points := time_points()), tmp_path / "in")
    assert contourd("export", "in", "--out", "out")[0] == 0
    (path,) = (tmp_path / "out").glob("*.nii.gz")
    image = sitk.ReadImage(path)
    assert path.name == f"{points[0][0].SeriesInstanceUID}.nii.gz"
    assert image.GetSize() == (32, 24, 12, 7)
    assert image[1, 1, 1, 3] == 60
    assert image.GetSpacing()[3] == 30
    assert json.loads(next(path.parent.glob("*.json")).read_text())["seconds"] == SECONDS


def test_a_site_trains_its_own_model_which_then_releases_without_a_box(
    site, contourd, tmp_path, monkeypatch
):
    monkeypatch.setattr("pipelines.dce.train.SPLITS", 2)
    for seed in range(7):
        study = dce_study(seed, 15, 200, size=(64, 64, 10))
        run = study.series(**new_study(f"P{seed}"))
        folder = tmp_path / ("cases" if seed else "new") / str(seed)
        save(flat(run) + ([draw_structures(study.tissues, run[0])] if seed else []), folder)
    assert contourd("train", "dce", "cases", "--out", "own")[0] == 0
    card = json.loads(contourd("models", "show", "own", "--json")[1])
    assert card["training"]["splits"] == 2
    assert card["scores"]["area overlap"]["mean"] > 0.7
    contourd("models", "activate", "own")
    (tmp_path / "plain.toml").write_text("")
    assert contourd("run", "new", "--out", "out", "--config", "plain.toml")[0] == 0
    assert len(list((tmp_path / "out" / "released").glob("*/RTSTRUCT.dcm"))) == 1


def test_a_training_case_that_lacks_a_tissue_is_named(contourd, tmp_path):
    points = time_points()
    drawn = draw_structures({"GTVp": toy_image() == 700, "Air 2": toy_image() == 800}, points[0])
    save([*flat(points), drawn], tmp_path / "cases" / "a")
    printed = contourd("train", "dce", "cases", "--out", "own")[1]
    assert "Case a: no ROI on its images is named Vessel or Normal" in printed


def test_phases_that_are_numbered_in_their_descriptions_join_the_unnumbered_first(site, wait):
    points = time_points(SeriesDescription="Ax LAVA")
    for number, point in enumerate(points[1:], 1):
        for dataset in point:
            dataset.SeriesDescription = f"Ph{number}/Ax LAVA"
    site.take(flat(points))
    wait(900)
    assert [job["series_uid"] for job in site.jobs()] == [points[0][0].SeriesInstanceUID]


def test_a_run_is_joined_across_descriptions_and_leaves_other_scans_out(site):
    scans = [("fa20 map", 0, 1), ("pre", 30, 2), ("pre", 60, 2), ("late", 1500, 1)]
    scans += [("dyn", at, 3) for at in (180, 210, 240)]
    study, image = new_study("P") | T1, toy_image(slices=9)
    points = [
        series(
            image + at / 10,
            study,
            "MR",
            SeriesDescription=name,
            AcquisitionTime=clock(at),
            NumberOfTemporalPositions=count,
        )
        for name, at, count in scans
    ]
    site.take(flat(points))
    (job,) = site.jobs()
    assert job["findings"][0]["text"] == str([0.0, 30.0, 150.0, 180.0, 210.0])
    assert "missing" not in str(job)
    assert [site.verdict(points[n][0])["status"] for n in (0, 3)] == ["no match"] * 2


def test_glands_drawn_beside_the_nodes_tumour_are_a_clinicians(site, wait):
    study = new_study("P")
    site.take([*flat(time_points(study=study)), *(scan := t2(study=study))])
    wait(900)
    site.take([rtstruct := drawn(scan, names=("GTVp", "Parotid_R"))])
    assert site.verdict(rtstruct)["status"] == "baseline"
