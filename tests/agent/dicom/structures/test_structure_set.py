import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread, uid

from agent.dicom.files import files_under, is_dicom, read_header
from agent.dicom.images.stacks import lay_out
from agent.dicom.structures.structure_set import StructureSet
from pipelines.contract import InputError
from pipelines.imaging.geometry import centroid, upright, volume_cm3
from tests.support import real_data
from tests.support.patients.scans import (
    clinicians,
    drawn_by_points,
    encoded,
    layout_of,
    save,
    series,
    toy_image,
    values,
)

GRID = upright(np.zeros((10, 40, 40), bool), (1, 1, 2), (0, 0, 0))
CLOSED = "CLOSED_PLANAR"


def square(low, high, z):
    return [(low, low, z), (high, low, z), (high, high, z), (low, high, z)]


def raster(folder, contours, **options):
    return drawn_by_points(folder, contours, **options).rois[0].rasterise(GRID)


def counts(found):
    return values(found.mask).sum((1, 2)).tolist()


@pytest.fixture
def stack(tmp_path):
    return layout_of(series(), tmp_path / "ct").only_stack()


@pytest.mark.parametrize("kind", [CLOSED, "CLOSEDPLANAR_XOR"])
def test_a_nested_contour_is_a_hole_and_needs_no_image_reference(tmp_path, kind):
    found = raster(tmp_path, [(kind, square(4.5, 14.5, 2)), (kind, square(7.5, 10.5, 2))])
    assert counts(found)[:3] == [0, 91, 0]


def test_rounded_heights_snap_to_their_slice(tmp_path):
    found = raster(tmp_path, [(CLOSED, square(4.5, 14.5, 2.04)), (CLOSED, square(7.5, 10.5, 1.98))])
    assert counts(found)[1] == 91
    assert found.notes == []


def test_contours_between_slices_are_resampled_and_never_cancel(tmp_path):
    found = raster(tmp_path, [(CLOSED, square(4.5, 14.5, z)) for z in np.arange(3.7, 9, 0.5)])
    assert counts(found)[:6] == pytest.approx([0, 0, 100, 100, 100, 0], abs=10)
    assert "resampled" in found.notes[0]


def test_contours_on_other_planes_land_in_the_right_place(tmp_path):
    sagittal = [(CLOSED, np.roll(square(5, 15, x), 1, 1)) for x in range(20, 31, 2)]
    mask = raster(tmp_path, sagittal).mask
    assert centroid(mask) == pytest.approx([25, 10, 10], abs=0.6)
    assert volume_cm3(mask) == pytest.approx(1.2, rel=0.2)


def test_points_lines_and_specks_leave_the_rest_alone(tmp_path):
    odd = [("POINT", [(8, 8, 2)]), ("OPEN_PLANAR", square(6, 9, 2)), (CLOSED, square(6, 9, 2)[:2])]
    speck = (CLOSED, square(20.1, 20.2, 2))
    (roi,) = drawn_by_points(tmp_path, [*odd, speck, (CLOSED, square(4.5, 14.5, 2))]).rois
    assert counts(roi.rasterise(GRID))[1] == 100
    assert "3 points or open lines" in roi.notes[0]


def test_what_lies_beyond_the_image_is_clipped_and_measured(tmp_path):
    found = raster(tmp_path, [(CLOSED, square(-5.5, 4.5, z)) for z in (-2, 0)])
    assert sum(counts(found)) == 25
    assert found.lost == 0.875


def test_a_long_contour_in_explicit_vr_is_read_from_its_bytes(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 4000, endpoint=False)
    circle = np.column_stack([20 + 10 * np.cos(angles), 20 + 10 * np.sin(angles), angles * 0])
    found = raster(tmp_path, [(CLOSED, circle)], syntax=uid.ExplicitVRLittleEndian)
    assert counts(found)[0] == pytest.approx(100 * np.pi, rel=0.03)


def test_an_absurd_contour_is_refused_without_filling_memory(tmp_path):
    with pytest.raises(InputError, match="Organ cannot be used: a contour spans"):
        raster(tmp_path, [(CLOSED, square(-90_000, 90_000, 2))])


def test_rois_are_joined_by_number_and_may_be_empty(tmp_path, stack):
    array = values(toy_image())
    rtstruct = clinicians({"a": array == 700, "b": array == 800, "c": array == 900}, stack)
    rtstruct.ROIContourSequence = [rtstruct.ROIContourSequence[n] for n in (2, 0)]
    a, b, _ = StructureSet.open(*save([rtstruct], tmp_path)).rois
    assert b.is_empty
    assert np.array_equal(values(a.rasterise(stack.grid()).mask), array == 700)


def test_two_rois_for_one_organ_stop_with_both_names(tmp_path, stack):
    gland = values(toy_image()) == 700
    rtstruct = clinicians({"Lt Parotid": gland, "parotid_l": gland}, stack)
    with pytest.raises(InputError, match="'Lt Parotid' and 'parotid_l' stand for Parotid_L"):
        StructureSet.open(*save([rtstruct], tmp_path)).organs(["Parotid_L"])


@pytest.mark.parametrize("keyword", ["PatientID", "FrameOfReferenceUID", "SeriesInstanceUID"])
def test_a_set_belongs_to_one_patient_frame_and_series(tmp_path, stack, keyword):
    drawing = StructureSet.open(
        encoded({"a": values(toy_image()) > 0}, stack, tmp_path)["RTSTRUCT"]
    )
    image = stack.headers[0].dataset
    assert drawing.is_on(image)
    setattr(image, keyword, "1.2.3")
    assert not drawing.is_on(image)


@pytest.mark.parametrize(
    ("label", "standard"), [("Segment 1", "Parotid_L"), ("Parotid_L_opt", None)]
)
def test_a_segment_is_known_by_its_codes_unless_its_label_objects(tmp_path, stack, label, standard):
    seg = dcmread(encoded({"Parotid_L": values(toy_image()) == 700}, stack, tmp_path)["SEG"])
    seg.SegmentSequence[0].SegmentLabel = label
    assert StructureSet.open(*save([seg], tmp_path)).rois[0].standard == standard


def test_a_seg_is_resampled_onto_a_finer_grid(tmp_path, stack):
    drawing = StructureSet.open(encoded({"a": values(toy_image()) == 700}, stack, tmp_path)["SEG"])
    mask = drawing.rois[0].rasterise(sitk.Expand(stack.grid(), [2, 2, 2])).mask
    assert volume_cm3(mask) == pytest.approx(2.592)


def export_of(name):
    folder = real_data(f"rtstruct-exports/{name}")
    headers = [read_header(path) for path in files_under([folder]) if is_dicom(path)]
    drawings = [StructureSet(each) for each in headers if each.dataset.Modality == "RTSTRUCT"]
    images = [each for each in headers if each.dataset.Modality != "RTSTRUCT"]
    rois = [roi for drawing in drawings for roi in drawing.rois]
    return rois, images and lay_out(images).only_stack().grid()


@pytest.mark.parametrize("name", ["mim6-keyhole", "monaco-srs-phantom", "eclipse8-phantom"])
def test_real_exports_without_images_parse(name):
    assert any(roi.outlines for roi in export_of(name)[0])


@pytest.mark.parametrize("name", ["raystation9-phantom", "mim6-t2-oblique", "pinnacle9-analytic"])
def test_real_exports_with_images_rasterise(name):
    rois, grid = export_of(name)
    assert max(volume_cm3(roi.rasterise(grid).mask) for roi in rois) > 0.3


@pytest.mark.parametrize("name", ["Sphere_30_0", "Sphere_10_0"])
def test_a_real_24_mm_sphere_has_its_volume(name):
    rois, grid = export_of("pinnacle9-analytic")
    (sphere,) = [roi for roi in rois if roi.name == name]
    assert volume_cm3(sphere.rasterise(grid).mask) == pytest.approx(7.238, rel=0.05)
