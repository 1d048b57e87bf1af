"""The pictures of a job, below the socket."""

import base64
import io
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import toy
from PIL import Image
from pydicom import uid

from agent.archive.integrity import DamageError, Stored
from agent.archive.tables import Job
from agent.console.viewing import reformats
from agent.console.viewing.viewer import Viewer
from agent.demo.tps import draw_structures, reviewed
from agent.dicom.polygons import fill
from agent.inputs.registry import scan_of
from agent.inputs.search_box import SEARCH_BOX
from agent.jobs import task
from pipelines.contract import Registration
from pipelines.imaging.geometry import on_grid
from pipelines.imaging.slice_numbers import SliceNumbers
from tests.support.damage import flip_a_bit
from tests.support.patients.dynamics import flat, time_points
from tests.support.patients.scans import enhanced, layout_of, series, toy_image, unevenly
from tests.support.patients.visits import drawn, t2

GLAND_GREY = round(255 * (toy.LEFT + 500) / 1800)


def viewer_of(site, job=1):
    with site.archive.reading() as db:
        return Viewer(site.archive, db.get_one(Job, job), site.config.spellings)


def pixels(shown):
    return np.array(Image.open(io.BytesIO(base64.b64decode(shown["image"].split(",")[1]))))


def enclosed(path, mm, shape):
    rings = [np.array(each.split(), float).reshape(-1, 2) for each in re.findall("M(.+?)Z", path)]
    return fill([ring / mm - 0.5 for ring in rings], shape)


def tilted():
    slices = series()
    for number, each in enumerate(slices):
        each.ImagePositionPatient = [-20, -30 - 2 * number, 100 + 3 * number]
    return slices


def compressed(slices):
    for each in slices:
        each.compress(uid.RLELossless, generate_instance_uid=False)
    return slices


def deflated(slices):
    slices[0].file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    return slices


def notched():
    """So that no flip or turn of the gland is like it."""
    image = toy_image()
    image[22:24, 6:9, 2:5] = image[25:26, 10:11, 5:6] = 0
    return image


SCANS = {
    "sagittal, reversed": lambda: series(sitk.DICOMOrient(notched(), "AIR")),
    "tilted": tilted,
    "uneven": unevenly,
    "compressed": lambda: compressed(series(notched())),
    "enhanced": lambda: [enhanced(series(notched()))],
    "enhanced, compressed": lambda: compressed([enhanced(series(notched()))]),
    "enhanced, deflated": lambda: deflated([enhanced(series(notched()))]),
}


@pytest.mark.parametrize("kind", SCANS)
def test_on_every_plane_an_outline_encloses_just_its_pixels(site, kind, monkeypatch):
    site.configure(rule='when = { plane = ["axial", "sagittal"] }')
    site.take(SCANS[kind]())
    monkeypatch.delattr("pydicom.pixels.decoders.base.DecodeRunner.decode")  # of this process
    monkeypatch.delattr("pydicom.pixels.decoders.base.DecodeRunner.iter_decode")
    scan = (viewer := viewer_of(site)).describe()
    for axis in range(3):
        mm, count = np.delete(scan["spacing"], axis), 0
        for index in range(scan["size"][axis]):
            shown = viewer.cut(axis, index, "bone", False)
            gland, path = pixels(shown) == GLAND_GREY, shown["outlines"].get("Parotid_L")
            assert (enclosed(path, mm, gland.shape) == gland).all() if path else not gland.any()
            count += gland.sum()
        assert count > 200
    slices = viewer.slices
    own = slices.order.argmax()  # the plane of its slices, between which a fusion interpolates
    for index in range(slices.size[own]):
        found = slices.values_at(slices.points_of(own, index).reshape(-1, 3))
        assert found == pytest.approx(slices.plane(own, index).ravel(), abs=0.5)


@pytest.mark.parametrize(
    "make", [lambda: series(sitk.DICOMOrient(toy_image(), "RPI")), tilted, unevenly]
)
def test_a_slice_has_the_number_that_a_pipeline_gives_it(site, tmp_path, make):
    site.take(make())
    viewer = viewer_of(site)
    numbers = SliceNumbers.of(scan_of(layout_of(make(), tmp_path / "scan").only_stack()).image)
    planes = range(viewer.slices.size[2])
    titles = [viewer.cut(2, index, "bone", False)["title"] for index in planes]
    points = [viewer.slices.points_of(2, index)[0, 0] for index in planes]
    assert titles == [f"Axial {numbers.number_at(point)} of 12" for point in points]
    assert list(dict.fromkeys(titles)) == [f"Axial {number} of 12" for number in range(1, 13)]


def test_an_outline_across_the_slices_is_no_staircase(site):
    z, y, x = np.indices((12, 24, 32))
    ball = np.hypot(np.hypot(1.5 * (x - 22), 2 * (y - 12)), 3 * (z - 5.5)) < 13
    site.take(series(on_grid(ball * np.float32(toy.LEFT), toy_image())))
    path = viewer_of(site).cut(1, 12, "bone", False)["outlines"]["Parotid_L"]
    points = np.array(path.strip("MZ").split(), float).view(complex)
    steps = points - np.roll(points, 1)
    assert np.abs(np.angle(steps / np.roll(steps, 1))).sum() < 1.2 * 2 * np.pi


def test_a_job_from_before_reports_had_the_slices_places_looks_the_same(site, monkeypatch):
    site.take(unevenly())
    now = viewer_of(site).cut(0, 25, "bone", False)
    monkeypatch.setattr("agent.console.viewing.viewer.report_of", lambda *_: task.JobOutput())
    assert viewer_of(site).cut(0, 25, "bone", False) == now


def test_the_first_picture_takes_three_images_and_a_long_scan_little_memory(site, monkeypatch):
    site.take(series(toy_image(slices=24)))
    read, content = [], Stored.content
    monkeypatch.setattr(Stored, "content", lambda file: read.append(file) or content(file))
    monkeypatch.setattr(reformats, "MOST_VOXELS", 3000)
    monkeypatch.setattr(reformats, "SLICES_AT_A_TIME", 6)
    (viewer := viewer_of(site)).describe()
    assert pixels(viewer.cut(2, 4, "bone", True))[10, 25] == GLAND_GREY
    assert sum("images" in each.path.parts for each in read) == 3
    first, last = (viewer.cut(1, 10, "bone", False) for _ in range(2))
    assert first["title"] == "Coronal 11 of 24 · reading, 50%"
    assert first["unfinished"]
    assert last["title"] == "Coronal 11 of 24 · coarse"
    assert not last["unfinished"]
    assert pixels(first)[-5, 25] == pixels(last)[-5, 25] == GLAND_GREY
    assert viewer.slices.reformats.values.size <= 3000


@pytest.mark.parametrize("kind", ["uneven", "enhanced"])
def test_a_file_that_changes_while_its_job_is_open_is_not_shown(site, kind):
    site.take(SCANS[kind]())
    (viewer := viewer_of(site)).cut(2, 4, "bone", False)
    for path in site.config.data_dir.glob("images/??/*/*.dcm"):
        flip_a_bit(changed := Path(shutil.copy(path, site.path.parent)))
        changed.replace(path)
    for axis in (2, 0):
        with pytest.raises(DamageError, match="changed on disk"):
            viewer.cut(axis, 4, "bone", False)


def test_a_dce_shows_the_time_point_that_was_drawn_on_with_its_search_box(site):
    points = time_points(NumberOfTemporalPositions=7)
    site.take([*flat(points), draw_structures({SEARCH_BOX: toy_image() == toy.STEM}, points[0])])
    viewer = viewer_of(site, len(site.jobs()))
    assert viewer.scan.values(0)[5, 5] == points[-1][0].pixel_array[5, 5]
    assert viewer.cut(2, 4, "normal", False)["outlines"].keys() == {"GTVp", SEARCH_BOX}


def baselines_titles(site, part, **named):
    scan = t2()
    site.take([*scan, drawn(scan, **named), *t2(3, image=part)])
    shown = [viewer_of(site).earlier_cut(2, (9, 9, n), "normal") for n in (0, part.GetDepth() - 1)]
    return [each["title"] for each in shown], shown[0]["caption"]


def test_a_follow_up_that_is_cut_off_has_the_matching_slice_of_a_named_baseline(site):
    part = sitk.ConstantPad(toy_image()[:, :, 6:], (0, 0, 0), (0, 0, 4))
    part.SetOrigin((5, 5, 40))
    named = {"OperatorsName": "Ito^Aya", "ApprovalStatus": "APPROVED", "ReviewerName": "Roe^Jo"}
    assert baselines_titles(site, part, **named) == (
        ["Axial 7 of 12", "Its scan does not reach this level"],
        "Baseline of 2024-01-01, drawn by Ito, Aya, approved by Roe, Jo",
    )


def test_one_that_is_cut_at_both_ends_is_matched_by_its_registration(site, monkeypatch):
    part = sitk.Expand(toy_image()[:, :, 5:8], (1, 1, 4), sitk.sitkNearestNeighbor)
    part.SetOrigin((-20, -30, -1.125))
    rigid, run_on = np.eye(4), task.run_on
    rigid[2, 3] = 100 + 5 * 3

    def registering(pipeline, inputs, *more):
        shifts = sitk.Image([2, 2, 2], sitk.sitkVectorFloat32)
        found = Registration(inputs["baseline"].scan, rigid, shifts)
        return replace(run_on(pipeline, inputs, *more), registration=found)

    monkeypatch.setattr(task, "run_on", registering)
    assert baselines_titles(site, part) == (
        ["Axial 6 of 12", "Axial 8 of 12"],
        "Baseline of 2024-01-01, from Stand-in, which names no author",
    )


def test_the_viewer_follows_the_clinicians_latest_set_to_where_it_differs_most(site):
    site.take(scan := series())
    viewer = viewer_of(site)
    assert viewer.places_apart() == []
    site.take([reviewed(site.result(), {"Parotid_L": 1.5}, approved=False)])
    assert viewer.cut(2, 4, "bone", False)["theirs"].keys() == {"Parotid_L"}

    left, right = toy_image() == toy.LEFT, toy_image() == toy.RIGHT
    left[28:29, 6:14, 2:8] = right[5:6, 9:10, 8:11] = 1
    masks = {"Lt Parotid": left, "Parotid_R": right, "Brainstem": toy_image() == toy.STEM}
    later = draw_structures(masks, scan)
    later.update({"StructureSetDate": "29990101", "ApprovalStatus": "APPROVED"})
    site.take([later])
    worst, other = viewer.places_apart()
    assert worst == {"name": "Parotid_R", "at": [5, 9, 10]}
    assert other["name"] == "Parotid_L"
    shown = viewer.cut(2, 10, "bone", False)
    assert shown["outlines"] == {}
    assert [*shown["theirs"]] == ["Parotid_R"]
    shown = viewer.cut(1, 18, "bone", False)
    assert shown["outlines"]["Brainstem"] == shown["theirs"]["Brainstem"]


def test_a_plane_with_unread_slices_is_unfinished_though_another_pane_reads_them(site, monkeypatch):
    site.take(series())
    monkeypatch.setattr(reformats, "SLICES_AT_A_TIME", 6)
    slices = (viewer := viewer_of(site)).slices
    monkeypatch.setattr(slices, "outlines", lambda *_: slices.reformats.read_more() and {})
    assert viewer.cut(1, 10, "bone", False)["unfinished"]
    assert not slices.reformats.unread
