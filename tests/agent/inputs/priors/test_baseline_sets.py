"""Baselines as clinics draw, name and export them."""

import copy

import pytest
from pydicom import uid

from agent.dicom.write.header import item
from agent.dicom.write.synthetic import new_study
from tests.support.patients.scans import toy_image
from tests.support.patients.visits import drawn, t2

T1 = {"EchoTime": 10, "RepetitionTime": 500}


def before(job):
    return {each["name"]: each["baseline_cm3"] for each in job["structures"]}


def add_copy(rtstruct, name):
    roi, contours = (
        copy.deepcopy(each[0])
        for each in (rtstruct.StructureSetROISequence, rtstruct.ROIContourSequence)
    )
    roi.ROIName, roi.ROINumber = name, len(rtstruct.StructureSetROISequence) + 1
    contours.ReferencedROINumber = roi.ROINumber
    rtstruct.StructureSetROISequence.append(roi)
    rtstruct.ROIContourSequence.append(contours)
    return roi, contours


def test_a_gland_under_an_unknown_name_holds_the_follow_up_until_it_has_an_alias(site):
    slices = t2()
    rtstruct = drawn(slices, names=("Parotis ipsi", "Parotis rechts"))
    site.take([*slices, rtstruct, *(later := t2(3))])
    assert "'Parotis ipsi' looks like a gland" in site.reasons(rtstruct)
    assert [job["state"] for job in site.jobs()] == ["held"]
    site.configure(more='[aliases]\nParotid_L = ["parotis IPSI"]')
    site.take(t2(6))
    jobs = {job["series_uid"]: job for job in site.jobs()}
    assert [job["state"] for job in jobs.values()] == ["released"] * 2
    assert before(jobs[later[0].SeriesInstanceUID])["Parotid_L"] == 2.592


def test_skipped_slices_helpers_and_a_copy_on_the_ct_leave_a_whole_baseline(site):
    slices, left = t2(), toy_image() == 700
    for index in (3, 5, 6):
        left[:, :, index] = 0
    rtstruct = drawn(slices, left)
    for name in ("Parotid_L-PTV", "Parotids", "Parotid_L_AI"):
        add_copy(rtstruct, name)
    roi, contours = add_copy(rtstruct, "Parotid_L")
    roi.ReferencedFrameOfReferenceUID = uid.generate_uid()
    link = item(ReferencedSOPClassUID=uid.CTImageStorage, ReferencedSOPInstanceUID="1.2.3")
    for contour in contours.ContourSequence:
        contour.ContourImageSequence = [link]
    site.take([*slices, rtstruct, *t2(3)])
    (job,) = site.jobs()
    assert job["state"] == "released"
    assert before(job)["Parotid_L"] == 2.592
    assert "3 skipped slices were interpolated" in site.reasons(rtstruct)
    assert "'Parotid_L-PTV' is not used" in site.reasons(rtstruct)


def test_part_of_a_gland_holds_the_follow_up(site):
    slices, left = t2(), toy_image() == 700
    left[:, :, 3:6] = 0
    site.take([*slices, rtstruct := drawn(slices, left), *t2(3)])
    assert "Parotid_L has a gap between slices 3 and 7 " in site.reasons(rtstruct)
    assert site.jobs()[0]["state"] == "held"


@pytest.mark.parametrize("case", ["both named", "the wrong one named", "only geometry"])
def test_a_set_goes_by_its_contours_images_and_then_by_geometry(site, case):
    study, shifted = new_study("P"), toy_image()
    shifted.SetOrigin((-20, -30, 101.5))
    slices, t1 = t2(study=study), t2(study=study, **T1)
    other = t2(study=study, image=shifted)
    rtstruct = drawn(slices)
    (listed,) = rtstruct.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence
    if case != "both named":
        listed.RTReferencedSeriesSequence = []
    if case == "only geometry":
        for roi in rtstruct.ROIContourSequence:
            for contour in roi.ContourSequence:
                del contour.ContourImageSequence
    else:
        listed.RTReferencedSeriesSequence.append(item(SeriesInstanceUID=t1[0].SeriesInstanceUID))
    site.take([*t1, rtstruct] if case != "the wrong one named" else [rtstruct])
    site.take([*other, *slices, *(t1 if case == "the wrong one named" else [])])
    assert site.verdict(rtstruct)["status"] == "baseline"
    assert "belongs to the visit of baseline 1" in site.reasons(slices[0])


@pytest.mark.parametrize(
    ("name", "state"),
    [("ParÃ³tida izq", "sending"), ("Par\ufffdtida izq", "held"), ("PG_L", "held")],
)
def test_a_lone_glands_partner_is_never_dropped_without_a_word(site, name, state):
    site.take([*(slices := t2()), drawn(slices, names=(name, "Parotid_R")), *t2(3)])
    (job,) = site.jobs()
    assert job["progress"] == state
    assert len(job["structures"]) == 1 + (state == "sending")


@pytest.mark.parametrize(("repeated", "cm3", "state"), [(3, 2.592, "released"), (0, 1.296, "held")])
def test_open_contours_count_if_they_end_where_they_began(site, repeated, cm3, state):
    rtstruct = drawn(slices := t2())
    for contour in rtstruct.ROIContourSequence[0].ContourSequence[3:]:
        numbers = [*contour.ContourData, *contour.ContourData[:repeated]]
        commas = "\\".join(f"{each:.3f}" for each in numbers).replace(".", ",").encode()
        contour.ContourGeometricType = "OPEN_PLANAR"
        contour.add_new("ContourData", "OB", commas + b" " * (len(commas) % 2))
    site.take([*slices, rtstruct, *t2(3)])
    assert before(job := site.jobs()[0])["Parotid_L"] == cm3
    assert job["state"] == state
