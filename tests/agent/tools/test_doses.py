"""`contourd dose`, on shapes and doses whose figures can be worked out."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmwrite, uid
from pydicom.data import get_testdata_file
from scipy.spatial.transform import Rotation

from agent.demo.doses import rtdose, rtplan
from agent.dicom.dose.summation import assemble_files
from agent.dicom.files import read, read_header
from agent.dicom.write.header import item
from agent.dicom.write.synthetic import new_study
from agent.reports.dose.dvh import USUAL, Metric
from agent.tools.doses import Dosing
from tests.support.patients.doses import LEFT_GY, ball, circle, field, outlined
from tests.support.patients.scans import (
    as_bytes,
    encoded,
    layout_of,
    save,
    series,
    toy_image,
    under_new_uids,
    values,
    with_commas,
)

STUDY = new_study("P1")
PLAN = rtplan((1, 2), **STUDY)
REJECTED = rtplan(**STUDY, SOPInstanceUID=PLAN.SOPInstanceUID, ApprovalStatus="REJECTED")
BALL = outlined(STUDY, Ball=ball(2, -4, 120, 6, 1))


def slope(x, y, z):
    return 30 + 0.3 * (x - 2) - 0.2 * (y + 4) + 0.6 * (z - 120)


@pytest.fixture
def measured(tmp_path):
    def run(*datasets, paths=()):
        dosing = Dosing({}, [*USUAL, Metric.of("D0.1cc")])
        files = [tmp_path / f"{number}.dcm" for number in range(len(datasets))]
        for file, dataset in zip(files, datasets, strict=True):
            file.write_bytes(as_bytes(dataset))
        rows = [row.flat() for c in dosing.gather([*files, *paths]) for row in dosing.rows_of(c)]
        return rows, " ".join([*dosing.problems, *dosing.notes])

    return run


def test_an_organ_smaller_than_a_voxel_has_its_exact_figures(measured):
    small = outlined(STUDY, Cochlea_L=ball(1, -3, 121, 1.8, 0.2))
    (row,), _ = measured(small, rtdose(field(lambda x, y, z: 30 + 2 * (z - 121)), PLAN))
    # A ball's hottest 5% lie beyond 0.7293 of its radius.
    exact = {"mean_gy": 30, "d5_gy": 32.625, "d95_gy": 27.375, "min_gy": 26.4, "max_gy": 33.6}
    assert {key: row[key] for key in exact} == pytest.approx(exact, abs=0.03)
    assert row["cm3"] == pytest.approx(0.02443, rel=0.005)
    assert row["v30_percent"] == pytest.approx(50, rel=0.005)
    assert row["d0_1cc_gy"] is None
    assert len(row["curve_gy"]) == 101
    assert row["drawn_by"] == "clinician"


def turned(matrix):
    middle = np.array([2, -4, 120]) - np.dot(matrix, [18, 18, 18])
    return rtdose(field(slope, middle.tolist(), direction=matrix, size=10), PLAN)


def with_planes(heights, absolute=False):
    planes = [values(field(slope, (-28, -34, z)))[0] for z in heights]
    image = field(origin=(-28, -34, heights[0]))[:, :, : len(heights)]
    (gy := sitk.GetImageFromArray(np.array(planes))).CopyInformation(image)
    return rtdose(
        gy, PLAN, GridFrameOffsetVector=[z - heights[0] * (not absolute) for z in heights]
    )


def in_32_bits():
    dose = rtdose(field(slope), PLAN, DoseGridScaling="2e-8")
    dose.PixelData = (dose.pixel_array.astype("<u4") * 100_000).tobytes()
    dose.update({"BitsAllocated": 32, "BitsStored": 32, "HighBit": 31})
    return dose


def compressed(dose, syntax):
    dose.compress(syntax)
    return dose


def plane_by_plane(heights=range(108, 136, 4)):
    one = {"SeriesInstanceUID": "1.2.3"}
    return [rtdose(field(slope, (-28, -34, z))[:, :, :1], PLAN, **one) for z in heights]


def beams(*numbers, share=0.5, **changes):
    grids = {1: field(slope), 2: field(slope, (-20, -25, 100), 3)}
    return [rtdose(grids[number] * share, PLAN, number, **changes) for number in numbers]


def with_setup_beam():
    plan = rtplan((1, 2, 3, 4), **STUDY, SOPInstanceUID=PLAN.SOPInstanceUID)
    plan.BeamSequence = [item(BeamNumber=3, TreatmentDeliveryType="SETUP")]
    plan.FractionGroupSequence[0].ReferencedBeamSequence[3].BeamMeterset = "0.0"
    return plan


WAYS = {
    "feet first": lambda: [turned(np.diag([-1, 1, -1]))],
    "on its side": lambda: [turned([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])],
    "oblique": lambda: [turned(Rotation.from_euler("xyz", (0.5, 0.9, 0.2)).as_matrix())],
    "uneven": lambda: [with_planes([105, 113, 115, 121, 122, 135])],
    "descending": lambda: [with_planes([135, 125, 115, 105])],
    "offsets as z": lambda: [with_planes([105, 115, 125, 135], absolute=True)],
    "32 bits": lambda: [in_32_bits()],
    "signed": lambda: [under_new_uids(with_planes([110, 130]), PixelRepresentation=1)],
    "compressed": lambda: [compressed(with_planes([110, 130]), uid.JPEGLSLossless)],
    "commas": lambda: [with_commas(with_planes([110.5, 130]))],
    "a file a plane": lambda: plane_by_plane()[::-1],
    "beams on two grids": lambda: [*beams(2, 1), with_setup_beam()],
    "a beam again": lambda: [*beams(1, 2, ContentDate="20250102"), *beams(1, share=0.1), PLAN],
    "beams and their plan": lambda: [*beams(1, 2), PLAN, rtdose(field(slope), PLAN)],
}


@pytest.mark.parametrize("way", WAYS)
def test_a_dose_is_the_same_however_it_is_written(measured, way):
    (row,), _ = measured(BALL, *WAYS[way]())
    spread = 0.7 * 6 * 0.7293
    found = row["mean_gy"], row["d5_gy"], row["d95_gy"], row["outside_percent"]
    assert found == pytest.approx((30, 30 + spread, 30 - spread, 0), abs=0.05)


@pytest.mark.parametrize("words", [">u4", ">u2"])
def test_big_endian_is_read_whichever_way_its_writer_turned_the_bytes(tmp_path, words):
    dose = in_32_bits()
    dose.add_new(
        "PixelData", "OW", np.frombuffer(dose.PixelData, f"<{words[1:]}").astype(words).tobytes()
    )
    dose.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    dcmwrite(tmp_path / "big", dose, enforce_file_format=True)
    (grid,) = assemble_files([read_header(tmp_path / "big")])[0].doses[0].grids()
    assert grid.gy == pytest.approx(values(field(slope)), abs=0.002)


def test_another_writers_big_endian_and_compressed_grids_equal_its_plain_one(tmp_path):
    grids = []
    for name in ("rtdose.dcm", "rtdose_expb.dcm", "rtdose_rle.dcm"):
        dose = read(Path(get_testdata_file(name, download=False)))
        dose.DoseUnits, dose.DoseSummationType = "GY", "PLAN"
        dose.save_as(tmp_path / name)
        grids += assemble_files([read_header(tmp_path / name)])[0].doses[0].grids()
    assert all(np.array_equal(each.gy, grids[0].gy) for each in grids)


def changed(**changes):
    return [under_new_uids(with_planes([110, 120, 130]), **changes)]


REFUSED = {
    "DoseUnits is RELATIVE": lambda: changed(DoseUnits="RELATIVE"),
    "DoseType is ERROR": lambda: changed(DoseType="ERROR"),
    "DoseSummationType is FRACTION_SESSION": lambda: changed(DoseSummationType="FRACTION_SESSION"),
    "DoseGridScaling cannot be used": lambda: changed(DoseGridScaling=None),
    "may be in cGy": lambda: changed(DoseGridScaling="0.2"),
    "negative dose": lambda: changed(PixelRepresentation=1, PixelData=b"\0\xf0" * 768),
    "neither at 0 nor": lambda: changed(GridFrameOffsetVector=[5, 15, 25]),
    "turns back": lambda: changed(GridFrameOffsetVector=[0, 20, 10]),
    "GridFrameOffsetVector cannot be used": lambda: changed(GridFrameOffsetVector=[0, 10]),
    "cut off": lambda: changed(PixelData=b"\0\0"),
    "single plane": lambda: plane_by_plane([120]),
    "gap of 8 mm": lambda: plane_by_plane([112, 116, 124, 128]),
    "Send RTPLAN": lambda: beams(1, 2),
    "the dose of beam 2": lambda: [*beams(1, 1), PLAN],
    "the dose of beam 1": lambda: [*beams(1, PatientID="P2"), *beams(2), PLAN],
    "is REJECTED": lambda: [*changed(), REJECTED],
    "another patient": lambda: changed(PatientID="P2"),
    "names another": lambda: changed(PatientBirthDate="19991231"),
    "No structure set has its frame": lambda: changed(FrameOfReferenceUID="1.2.3"),
}  # fmt: skip


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_give_wrong_figures_is_refused_by_name(measured, cause):
    rows, said = measured(BALL, *REFUSED[cause]())
    assert not rows
    assert cause in said


def test_two_plans_are_never_added(measured):
    doses = [rtdose(field(slope), rtplan(**STUDY), SeriesDescription="Neck") for _ in range(2)]
    rows, _ = measured(BALL, *doses, doses[0])
    assert [(row["dose"], round(row["mean_gy"])) for row in rows] == [
        ("Neck", 30),
        ("Neck (2)", 30),
    ]


def test_holes_repeats_skips_and_single_planes_give_true_volumes(measured):
    def rod(heights, radius=10):
        return [circle(0, 0, 100 + z, radius) for z in heights]

    every = range(0, 30, 3)
    rois = {
        "Tube": ([*rod(every), *rod(every, 8)], 36 * 30),
        "Twice": (rod(every) * 2, 100 * 30),
        "Skipping": (rod(range(0, 30, 6)), 100 * 27),
        "GTVn": (rod([0, 3, 6, 24, 27]), 100 * 15),
        "Lens_L": (rod([9], 4), 16 * 3),
    }
    drawn = outlined(STUDY, **{name: outlines for name, (outlines, _) in rois.items()})
    rows, _ = measured(drawn, rtdose(field(), PLAN))
    exact = {name: np.pi * size / 1000 for name, (_, size) in rois.items()}
    assert {row["structure"]: row["cm3"] for row in rows} == pytest.approx(exact, rel=0.005)


def test_a_hot_voxel_is_the_maximum_and_leaving_the_grid_is_flagged(measured):
    (gy := field(lambda *_: 10))[7, 8, 7] = 60
    shapes = {"Body": ball(1, -3, 119, 20, 2), "Half": ball(34, 0, 120, 5, 1)}
    drawn = outlined(STUDY, **shapes, Far=ball(90, 0, 120, 5, 1))
    (body, half, far), _ = measured(drawn, rtdose(gy, PLAN))
    assert body["max_gy"] == 60
    assert body["notes"] == ""
    assert half["outside_percent"] == pytest.approx(50, abs=0.5)
    assert half["mean_gy"] == pytest.approx(10, abs=0.5)
    assert "50% of it lies outside" in half["notes"]
    assert far["mean_gy"] is None
    assert far["outside_percent"] == 100


def test_a_result_is_the_nodes_once_and_a_seg_measures_like_its_outlines(measured, tmp_path):
    stack = layout_of(series(study=STUDY), tmp_path / "ct").only_stack()
    files = encoded({"Parotid~_L": values(toy_image() == 700)}, stack, tmp_path / "out")
    for paths in (files.values(), [files["SEG"]]):
        (row,), _ = measured(rtdose(field(), PLAN), paths=paths)
        assert row["structure"] == "Parotid_L"
        assert row["drawn_by"] == "contourd"
        assert row["cm3"] == pytest.approx(2.58, abs=0.03)
    assert row["mean_gy"] == pytest.approx(LEFT_GY, abs=0.03)
    verdicts = ("APPROVED", "REJECTED")
    approved, rejected = (
        under_new_uids(read(files["RTSTRUCT"]), ApprovalStatus=s) for s in verdicts
    )
    assert measured(rtdose(field(), PLAN), approved)[0][0]["drawn_by"] == "clinician"
    assert measured(rtdose(field(), PLAN), approved, rejected)[0] == []


def test_the_commands_write_text_as_text_and_a_dose_as_nifti(contourd, tmp_path):
    drawn = outlined(STUDY, **{"=$x^$": ball(2, -4, 120, 6, 2)})
    save([drawn, dose := with_planes([135, 125, 120, 105])], tmp_path / "in")
    options = "--csv", "rows.csv", "--plot", "curves.png", "--metric", "V29.5"
    code, printed = contourd("dose", "in", "--json", *options)
    (row,) = csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines())
    assert code == 0
    assert row["structure"] == "'=$x^$"
    assert json.loads(printed)[0]["structure"] == "=$x^$"
    assert float(row["v29_5_percent"]) == pytest.approx(59, abs=1)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert "D90, D1cc or V26" in contourd("dose", "in", "--metric", "D101")[1]
    contourd("export", "in", "--out", "out")
    image = sitk.ReadImage(tmp_path / "out" / f"{dose.SOPInstanceUID}.nii.gz")
    assert image.EvaluateAtPhysicalPoint((2, -4, 112)) == pytest.approx(25.2, abs=0.01)
