"""A dose is that of one day's anatomy, even if another day's CT has its frame of reference."""

import json
from datetime import date

import pytest
from pydicom import uid

from agent.dicom.write.synthetic import new_study
from agent.reports.agreement.mean_doses import dose_differences
from agent.reports.cohort.table import cohort
from tests.support.patients.doses import dose_on, take
from tests.support.patients.scans import save, series, toy_image
from tests.support.patients.visits import drawn


@pytest.fixture
def visits():
    """The left gland gets 43.8 Gy on the first day, and would get 3 Gy less on the second."""
    frame, found = uid.generate_uid(), []
    for day, x in ((1, 20), (29, 18)):
        ct = series(study=new_study("P1", date(2023, 12, day), FrameOfReferenceUID=frame))
        left = toy_image() * 0
        left[x : x + 6, 6:14, 2:8] = 1
        found.append([*ct, drawn(ct, left > 0, ApprovalStatus="APPROVED")])
    return found


def left_of(site):
    with site.archive.reading() as db:
        return [row for row in cohort(db, {}) if row.structure == "Parotid_L"]


def test_each_days_plan_is_measured_on_its_own_days_contours(site, visits):
    first, second = visits
    take(site, *first, dose_on(first[0]))
    take(site, *second, dose_on(second[0], 0.5))
    doses = [gy for row in left_of(site) for gy in (row.mean_gy, row.visit_mean_gy)]
    assert doses == pytest.approx([43.8, 43.8, 43.8, 20.4], abs=0.11)
    with site.archive.reading() as db:
        differences = dose_differences(db)
    left = [differences[job, "Parotid_L"].gy for job in (1, 2)]
    assert left == pytest.approx([3, 3], abs=0.11)


def test_a_dose_in_a_study_of_its_own_gets_a_note(site, visits):
    first, second = visits
    take(site, *first, *second, dose_on(first[0], StudyInstanceUID=uid.generate_uid()))
    row = left_of(site)[0]
    assert row.mean_gy == pytest.approx(43.8, abs=0.11)
    assert "CTs of several days" in row.dose_note
    with site.archive.reading() as db:
        assert dose_differences(db)[1, "Parotid_L"].gy is None


def test_on_folders_another_days_set_is_passed_over(contourd, visits, tmp_path):
    first, second = visits
    save([first[-1], second[-1], dose_on(first[0])], tmp_path / "export")
    code, said, *_ = contourd("dose", "export", "--json")
    rows, end = json.JSONDecoder().raw_decode(said)
    assert code == 0
    assert {row["set_uid"] for row in rows} == {first[-1].SOPInstanceUID}
    assert "another day's scan" in said[end:]
