"""Of what a planning system exports, the dose and the contours that give the true figure."""

import numpy as np
import pytest
from pydicom import uid

from agent.demo.doses import reference_to, rtdose, rtplan
from agent.dicom.files import read
from agent.dicom.write.header import item
from agent.dicom.write.synthetic import new_study
from agent.reports.dose.dvh import USUAL
from agent.tools.doses import Dosing
from tests.support.patients.doses import LEFT_GY, ball, field, outlined
from tests.support.patients.scans import as_bytes, encoded, layout_of, series, toy_image, values

STUDY = new_study("P1")
GLAND = outlined(STUDY, Parotid_L=ball(10, -4, 120, 4, 2))  # it gets 40 Gy, and the peak is 62
PLAN = rtplan((1, 2), 30, GLAND, **STUDY)
LATER = {"ContentDate": "20990101"}
ELSEWHERE = field(origin=(-28, -34, 90), step=1, size=8)


@pytest.fixture
def measured(tmp_path):
    def run(*datasets):
        dosing = Dosing({}, USUAL)
        files = [tmp_path / f"{number}.dcm" for number in range(len(datasets))]
        for file, dataset in zip(files, datasets, strict=True):
            file.write_bytes(as_bytes(dataset))
        return [row.flat() for d in dosing.gather(files) for row in dosing.rows_of(d)], dosing

    return run


def dose(share=1.0, beam=None, plan=PLAN, **changes):
    return rtdose(field() * share, plan, beam, **changes)


def plan_with(change):
    plan = rtplan((1, 2), 30, GLAND, **STUDY, SOPInstanceUID=PLAN.SOPInstanceUID)
    change(plan, plan.FractionGroupSequence[0])
    return plan


def beams_doses(plan, group):
    del plan.DoseReferenceSequence
    for beam in group.ReferencedBeamSequence:
        beam.BeamDose = 1


def setup_field(_, group):
    group.ReferencedBeamSequence.append(item(ReferencedBeamNumber=3))


def decimal_points(_, group):
    group.NumberOfFractionsPlanned = "30.0"
    group.ReferencedBeamSequence[0].ReferencedBeamNumber = "1.0"


def courses_prescription(plan, group):
    for beam in group.ReferencedBeamSequence:
        beam.BeamDose = 1
    plan.DoseReferenceSequence[0].TargetPrescriptionDose = 120


def ions(plan, _):
    plan.SOPClassUID = uid.RTIonPlanStorage


def halves():
    return [dose(0.5, 1), dose(0.5, 2)]


TRUE = {
    "zeros for a beam": lambda: [PLAN, *halves(), dose(0, 1, **LATER)],
    "zeros for the plan": lambda: [PLAN, *halves(), dose(0, **LATER)],
    "one fraction too": lambda: [PLAN, dose(), dose(1 / 30, **LATER)],
    "one fraction too, with no plan": lambda: [dose(), dose(1 / 30, **LATER)],
    "one fraction of a beam too": lambda: [
        plan_with(beams_doses),
        *halves(),
        dose(1 / 60, 1, **LATER),
    ],
    "an EFFECTIVE copy": lambda: [PLAN, dose(), dose(0.8, DoseType="EFFECTIVE", **LATER)],
    "an EFFECTIVE copy, with no plan": lambda: [dose(), dose(0.8, DoseType="EFFECTIVE", **LATER)],
    "EQD2 by its comment": lambda: [PLAN, dose(), dose(0.8, DoseComment="eqd2 a/b=3", **LATER)],
    "LET by its description": lambda: [PLAN, dose(), dose(0.9, SeriesDescription="LETd", **LATER)],
    "deformed": lambda: [PLAN, dose(), dose(0.9, SpatialTransformOfDose="NON_RIGID", **LATER)],
    "a tumour bed": lambda: [PLAN, dose(SeriesDescription="TUMOUR BED 60")],
    "ions": lambda: [plan_with(ions), dose(1 / 1.1, **LATER), dose(DoseType="EFFECTIVE")],
    "a small grid elsewhere": lambda: [PLAN, dose(), rtdose(ELSEWHERE, PLAN, **LATER)],
    "only the small grid covers": lambda: [
        PLAN,
        rtdose(field(origin=(12, -34, 90)), PLAN),
        rtdose(field(origin=(0, -14, 110), step=2, size=10), PLAN),
    ],
    "a set-up field": lambda: [plan_with(setup_field), *halves()],
    "decimal points": lambda: [plan_with(decimal_points), *halves()],
    "a boost with the course's prescription": lambda: [plan_with(courses_prescription), dose()],
}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("case", TRUE)
def test_the_plans_dose_is_found_among_its_exports(measured, case, step):
    (row,), dosing = measured(GLAND, *TRUE[case]()[::step])
    assert row["mean_gy"] == pytest.approx(40, abs=0.05)
    assert row["outside_percent"] == 0
    assert dosing.problems == []


REFUSED = {
    "only zeros": lambda: [PLAN, dose(0)],
    "60 Gy in 30 fractions": lambda: [PLAN, dose(1 / 30, DoseSummationType="FRACTION")],
    "one fraction's": lambda: [PLAN, dose(1 / 60, 1), dose(1 / 60, 2)],
    "prescribes 60 Gy": lambda: [plan_with(beams_doses), dose(1 / 30)],
    "30 Gy for this beam": lambda: [plan_with(beams_doses), dose(0.5, 1), dose(1 / 60, 2)],
    "only for ions": lambda: [PLAN, dose(DoseType="EFFECTIVE")],
    "moved or deformed": lambda: [PLAN, dose(SpatialTransformOfDose="RIGID")],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_dose_that_is_not_the_plans_gives_no_figures(measured, cause):
    rows, dosing = measured(GLAND, *REFUSED[cause]())
    assert rows == []
    assert cause in " ".join(dosing.problems)


def test_of_two_that_disagree_the_later_counts_and_names_the_other(measured):
    (row,), _ = measured(GLAND, PLAN, dose(0.9, **LATER), dose())
    assert row["mean_gy"] == pytest.approx(36, abs=0.05)
    assert row["notes"] == "Another dose of the same plan gives it 40.0 Gy."


def test_a_low_dose_with_no_plan_has_a_note(measured):
    (row,), _ = measured(GLAND, dose(1 / 30))
    assert "one fraction's" in row["notes"]


def test_a_plan_that_verifies_another_is_no_treatment(measured):
    link = reference_to(PLAN)
    link.RTPlanRelationship = "VERIFIED_PLAN"
    check = rtplan(**STUDY, ReferencedRTPlanSequence=[link])
    (row,), _ = measured(GLAND, check, dose(plan=check))
    assert row["notes"] == "Its plan is for verification."


@pytest.mark.parametrize("day", ["19990101", "20990101"])
def test_the_plans_own_set_counts_and_no_draft_of_it(measured, day):
    draft = outlined(STUDY | {"StructureSetDate": day}, Parotid_L=ball(0, -4, 120, 4, 2))
    (row,), _ = measured(draft, GLAND, PLAN, dose())
    assert row["set_uid"] == GLAND.SOPInstanceUID


def padded(frames, multiple):
    runs = np.pad(frames, ((0, 0), (0, -frames.shape[1] % multiple)))
    return np.packbits(runs, axis=1, bitorder="little").tobytes()


@pytest.fixture
def seg(tmp_path):
    """Its frames are cut to 27 x 29, so that they fill no whole number of bytes."""
    stack = layout_of(series(study=STUDY), tmp_path / "ct").only_stack()
    files = encoded({"Parotid_L": values(toy_image() == 700)}, stack, tmp_path / "out")
    dataset = read(files["SEG"])
    frames = dataset.pixel_array[:, :27, :29]
    dataset.Rows, dataset.Columns = frames.shape[1:]
    return dataset, frames


@pytest.mark.parametrize("way", ["frames to bytes", "frames to words", "rows to bytes", "ones"])
def test_a_seg_is_read_as_its_writer_stored_it(measured, seg, way):
    dataset, frames = seg
    if way == "ones":
        bits = {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7}
        dataset.update(bits | {"SegmentationType": "FRACTIONAL", "MaximumFractionalValue": 255})
        dataset.PixelData = frames.astype("u1").tobytes()
    elif way == "rows to bytes":
        dataset.PixelData = padded(frames.reshape(-1, dataset.Columns), 8)
    else:
        dataset.PixelData = padded(frames.reshape(len(frames), -1), 8 if "bytes" in way else 16)
    (row,), _ = measured(dataset, dose())
    assert row["mean_gy"] == pytest.approx(LEFT_GY, abs=0.05)


def test_a_segment_too_faint_to_count_is_named(measured, seg):
    dataset, frames = seg
    bits = {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7}
    dataset.update(bits | {"SegmentationType": "FRACTIONAL", "MaximumFractionalValue": 255})
    dataset.PixelData = (100 * frames.astype("u1")).tobytes()
    _, dosing = measured(dataset, dose())
    assert "Parotid_L has no figures" in dosing.problems[0]
