"""The fusion, against tissue whose values are known at every point, however the patient lay."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
import SimpleITK as sitk
import toy
from scipy.spatial.transform import Rotation

from agent.dicom.images.volumes import load_volume
from agent.dicom.write.synthetic import new_study
from agent.jobs import task
from pipelines.contract import Registration
from pipelines.imaging.geometry import index_to_patient, transform
from tests.agent.console.viewing.test_viewer import pixels, viewer_of
from tests.support.patients.plans import ct, inheriting, planned, registration, replanned, toy_warp
from tests.support.patients.scans import layout_of, series, toy_image
from tests.support.patients.visits import drawn, t2

MIDDLE = np.array([3.0, -7, 116])
MOTION = np.eye(4)  # from the later scan's points to the earlier one's
MOTION[:3, :3] = Rotation.from_euler("xyz", [4, -3, 7], degrees=True).as_matrix()
MOTION[:3, 3] = MIDDLE - MOTION[:3, :3] @ MIDDLE + [2, -3, 4]
GREY_PER_MM = np.array([2, 1.5, 3])
LYING = {
    "supine": {},
    "feet first": {"axes": "RPI"},
    "prone": {"axes": "RAS"},
    "tilted": {"slide_mm": 2},
    "uneven": {"axes": "RPI", "steps_mm": (2,) * 6 + (6,) * 5},
}


def tissue(points):
    return 40 + (points - MIDDLE) @ GREY_PER_MM


def scan_of(week, motion, axes="LPS", slide_mm=0, steps_mm=(3,) * 11):
    """Its values come from its own headers. A small gland gives it something to carry."""
    study = new_study("P", date(2024, 1, 1) + timedelta(weeks=week))
    slices = series(sitk.DICOMOrient(toy_image(), axes), study)
    across, down = np.array(slices[0].ImageOrientationPatient, float).reshape(2, 3)
    start = np.array(slices[0].ImagePositionPatient, float)
    rows, columns = np.indices((24, 32))[..., None]
    for number, (each, height) in enumerate(zip(slices, np.cumsum([0, *steps_mm]), strict=True)):
        corner = start + height * np.cross(across, down) + (number - 6) * slide_mm * down
        each.ImagePositionPatient = corner.round(3).tolist()
        each.SliceThickness = steps_mm[max(number - 1, 0)]
        values = tissue(transform(motion, corner + 1.5 * columns * across + 2 * rows * down))
        if number in (5, 6):
            values[11:13, 15:17] = toy.LEFT
        each.PixelData = values.round().astype("<i2").tobytes()
    return slices


def warp_of_the_motion():
    """On a grid of its own, which is turned against both scans."""
    turn = Rotation.from_euler("xz", [20, 100], degrees=True).as_matrix()
    grid = sitk.Image([9, 10, 11], sitk.sitkUInt8)
    grid.SetSpacing((12, 11, 10))
    grid.SetDirection(turn.ravel().tolist())
    grid.SetOrigin((MIDDLE - turn @ [48, 50, 50]).tolist())
    points = transform(index_to_patient(grid), np.indices(grid.GetSize()).T)
    shifts = sitk.GetImageFromArray(np.float32(transform(MOTION, points) - points), isVector=True)
    shifts.CopyInformation(grid)
    return shifts


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("feet first", "prone"),
        ("prone", "tilted"),
        ("tilted", "uneven"),
        ("uneven", "feet first"),
    ],
)
def test_a_true_warp_puts_the_same_tissue_at_each_pixel(
    site, tmp_path, monkeypatch, earlier, later
):
    inheriting(site)
    first = scan_of(0, np.eye(4), **LYING[earlier])
    gland = load_volume(layout_of(first, tmp_path / "first").only_stack()) == toy.LEFT
    second = scan_of(4, MOTION, **LYING[later])
    number = replanned(site, monkeypatch, warp_of_the_motion(), first, second, {"GTV": gland})
    viewer = viewer_of(site, number)
    size = viewer.slices.size
    for axis, index in [(0, 8), (1, size[1] // 3), *((2, n) for n in range(4, size[2] - 4))]:
        shown = viewer.fused_cut(axis, index, "soft tissue", False)
        if "warped" not in shown:
            continue
        grey, opacity = np.moveaxis(pixels({"image": shown["warped"]}), -1, 0).astype(int)
        own = pixels(shown)
        differences = np.abs(grey - own)[(opacity > 0) & (grey > 0) & (own > 0)]
        assert np.median(differences) <= 1, (axis, index)  # half a millimetre


def test_a_clinics_registration_is_no_image_of_the_earlier_ct(site, monkeypatch):
    inheriting(site)
    first, later, matrix = ct(), ct(4), np.eye(4)
    matrix[2, 3] = -6
    site.take([*first, planned(first), registration(later[0], first[0], matrix), *later])
    viewer = viewer_of(site, len(site.jobs()))
    assert viewer.earlier_cut(2, (25, 10, 4), "bone")["title"] == "Axial 7 of 12"


def test_a_registration_to_another_input_moves_no_earlier_scan(site, monkeypatch):
    run_on, rigid = task.run_on, np.eye(4)
    rigid[2, 3] = 9

    def registering(pipeline, inputs, *more):
        found = Registration(inputs["scans"][0], rigid, toy_warp((0, 0, 9)))
        return replace(run_on(pipeline, inputs, *more), registration=found)

    monkeypatch.setattr(task, "run_on", registering)
    site.take([*(baseline := t2()), drawn(baseline), *t2(3)])
    viewer = viewer_of(site)
    assert viewer.earlier_cut(2, (9, 9, 4), "normal")["title"] == "Axial 5 of 12"
    assert "warped" not in viewer.fused_cut(2, 4, "normal", False)
