import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid
from scipy.spatial.transform import Rotation

from agent.dicom.files import files_under, is_dicom, read_header
from agent.dicom.images.stacks import lay_out
from agent.dicom.images.volumes import load_volume, onto
from pipelines.contract import InputError
from pipelines.imaging.geometry import centroid, volume_cm3
from tests.support import call, real_data
from tests.support.patients.scans import (
    enhanced,
    layout_of,
    save,
    series,
    toy_image,
    under_new_uids,
    unevenly,
    values,
)

POSITIONS = {
    "HFS": "LPS",
    "FFS": "RPI",
    "HFP": "RAS",
    "FFP": "LAI",
    "HFDL": "ALS",
    "HFDR": "PRS",
    "FFDL": "PLI",
    "FFDR": "ARI",
}


def volume_of(datasets, folder):
    return load_volume(layout_of(datasets, folder).only_stack())


def assert_same(found, expected):
    found, expected = sitk.DICOMOrient(found), sitk.DICOMOrient(expected)
    assert np.array_equal(values(found), values(expected))
    for part in ("GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(found, part)() == pytest.approx(getattr(expected, part)(), abs=1e-4)


def shifted(slices, offsets):
    for dataset, offset in zip(slices, offsets, strict=True):
        moved = np.array(dataset.ImagePositionPatient) + offset
        dataset.ImagePositionPatient = [f"{value:.4f}" for value in moved]
    return slices


@pytest.mark.parametrize("axes", [*POSITIONS.values(), "PIR", "LIP"])
def test_every_patient_position_and_plane_gives_the_same_anatomy(tmp_path, axes):
    assert_same(volume_of(series(sitk.DICOMOrient(toy_image(), axes)), tmp_path), toy_image())


def test_an_oblique_mr_keeps_its_tilt(tmp_path):
    image = toy_image()
    image.SetDirection(Rotation.from_euler("xyz", [17, -8, 25], degrees=True).as_matrix().ravel())
    assert_same(volume_of(series(image, modality="MR"), tmp_path), image)


def test_only_positions_order_and_space_the_slices(tmp_path):
    slices = series(InstanceNumber=1, SliceThickness=0)
    assert_same(volume_of(slices[1::2] + slices[::2], tmp_path), toy_image())


def test_each_slice_has_its_own_rescale(tmp_path):
    slices = series()
    slices[4].RescaleSlope, slices[4].RescaleIntercept = 100.5, -1024
    assert values(volume_of(slices, tmp_path))[3:5, 8, 24].tolist() == [700, 700 * 100.5 - 1024]


@pytest.mark.parametrize("modality", ["CT", "MR"])
def test_an_enhanced_object_equals_its_classic_slices(tmp_path, modality):
    assert_same(volume_of([enhanced(series(modality=modality))], tmp_path), toy_image())


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_lossless_compression_changes_nothing(tmp_path, syntax):
    image = sitk.ConstantPad(toy_image(), (0, 0, 0), (32, 40, 0))
    slices = series(image)
    for dataset in slices:
        dataset.compress(syntax)
    assert_same(volume_of(slices, tmp_path), image)


def test_lossless_jpeg_from_dcmtk_is_decoded(tmp_path):
    paths = save(series(), tmp_path)
    assert all(call("dcmcjpeg", path, path).returncode == 0 for path in paths)
    assert_same(load_volume(lay_out([*map(read_header, paths)]).only_stack()), toy_image())


def test_pixels_that_cannot_be_decoded_are_named(tmp_path):
    slices = series()
    slices[3].compress(uid.RLELossless)
    slices[3].file_meta.TransferSyntaxUID = uid.JPEGLSLossless
    with pytest.raises(InputError, match=f"{slices[3].SOPInstanceUID} are damaged or cannot be"):
        volume_of(slices, tmp_path)


def test_rounded_positions_and_jitter_are_tolerated(tmp_path):
    slices = shifted(series(), [(0, 0, 0.04 * (-1) ** n) for n in range(12)])
    slices[5].ImageOrientationPatient = [1, 1e-7, 0, 0, 1, 0]
    assert volume_of(slices, tmp_path).GetSpacing()[2] == pytest.approx(3, abs=0.01)


def test_gantry_tilt_is_resampled_and_masks_return_to_the_slices(tmp_path):
    tilted = shifted(series(), [(0, -2 * n, 0) for n in range(12)])
    stack = layout_of(tilted, tmp_path).only_stack()
    volume = load_volume(stack)
    gland = abs(volume - 700) < 50
    assert volume.GetDirection() == (1, 0, 0, 0, 1, 0, 0, 0, 1)
    assert centroid(gland) == pytest.approx([16.75, -11 - 2 * 4.5, 113.5])
    back = onto(gland, stack.grid())
    assert np.array_equal(values(back), values(toy_image()) == 700)
    assert volume_cm3(back) == pytest.approx(6 * 8 * 6 * 9 / 1000)


def test_a_localizer_in_the_series_is_left_out_and_noted(tmp_path):
    slices = series()
    scout = under_new_uids(slices[0], ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    layout = layout_of([scout, *slices], tmp_path)
    assert_same(load_volume(layout.only_stack()), toy_image())
    assert "1 localizers" in layout.notes[0]


@pytest.mark.parametrize(
    ("tag", "shape"), [("EchoNumbers", [1, 1]), ("TemporalPositionIdentifier", [2])]
)
def test_repeated_positions_are_split_by_echo_or_time(tmp_path, tag, shape):
    first = series(modality="MR", **{tag: 1})
    layout = layout_of([*first, *(under_new_uids(each, **{tag: 2}) for each in first)], tmp_path)
    assert [len(kind) for kind in layout.kinds] == shape
    with pytest.raises(InputError, match="holds 2 volumes"):
        layout.only_stack()


def turned(slices):
    for dataset in slices[7:]:
        dataset.ImageOrientationPatient = [0, 1, 0, 0, 0, -1]
    return slices


def changed(keyword, value):
    def change(slices):
        setattr(slices[5], keyword, value)
        return slices

    return change


FAULTS = {
    r"2 slices are missing between slices 5 and 6 \(z = 112 and 121 mm": lambda s: s[:5] + s[7:],
    r"unevenly spaced: mostly 3\.00 mm, but 5\.00": lambda s: unevenly(
        (3,) * 8 + (5,) * 3, SliceThickness=3, InstanceNumber=1
    ),
    "1 slice is missing between slices 6 and 7": lambda s: unevenly(
        (3,) * 5 + (6,) + (3,) * 5, SliceThickness=3
    ),
    "3 slices are missing; one of the gaps is between slices 2 and 3": lambda s: (
        s[:2] + s[3:6] + s[8:]
    ),
    "1 slice is missing between slices 2 and 3": lambda s: [
        under_new_uids(each, SliceThickness=6) for each in s[:2] + s[3:]
    ],
    r"mostly 6\.00 mm, but 3\.00": lambda s: (uneven := unevenly())[:2] + uneven[3:],
    "2 images lie at slice 4 ": lambda s: [*s, under_new_uids(s[3], PixelData=s[0].PixelData)],
    "holds 5 volumes": lambda s: [
        under_new_uids(each, AcquisitionNumber=n) for n in range(5) for each in s
    ],
    "mixes 2 orientations": turned,
    "gantry tilt or shift cannot be resampled": lambda s: shifted(
        s, [(0, 4 * (n > 5), 0) for n in range(12)]
    ),
    "gantry tilt of 45 degrees": lambda s: shifted(s, [(0, 3 * n, 0) for n in range(12)]),
    "no FrameOfReferenceUID": changed("FrameOfReferenceUID", ""),
    "differ in PatientID": changed("PatientID", "another"),
    "1 slice is missing": changed("ImagePositionPatient", ""),
    "single slice": lambda s: s[:1],
    "cut off: 1436 bytes of pixels": changed("PixelData", bytes(100)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_series_is_refused_by_name(tmp_path, message):
    with pytest.raises(InputError, match=message):
        layout_of(FAULTS[message](series()), tmp_path).only_stack()


def test_a_gap_has_the_same_slice_numbers_in_a_feet_first_scan(tmp_path):
    slices = series(sitk.DICOMOrient(toy_image(), "RPI"))
    del slices[2]
    assert "between slices 9 and 10 (z = 124 and 130 mm)" in layout_of(slices, tmp_path).problem


def test_a_file_that_ends_early_is_named(tmp_path):
    paths = save(series(), tmp_path)
    paths[-1].write_bytes(paths[-1].read_bytes()[:-10])
    problem = lay_out([*map(read_header, paths)]).problem
    assert f"{paths[-1].name} is damaged: it is cut off: 10 bytes" in problem


def test_a_real_oblique_t2_matches_another_reader():
    folder = real_data("rtstruct-exports/mim6-t2-oblique/mr")
    stack = lay_out([read_header(p) for p in files_under([folder]) if is_dicom(p)]).only_stack()
    other = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    assert_same(load_volume(stack), other)
