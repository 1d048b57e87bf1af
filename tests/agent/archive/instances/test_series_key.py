import pytest
from pydicom import uid

from agent.maintenance.erasure import erase
from agent.maintenance.verification import examine
from tests.support.patients.scans import under_new_uids
from tests.support.patients.visits import drawn, t2


@pytest.mark.parametrize("place", [0, 5, 12])
def test_a_set_within_its_images_series_is_a_baseline_in_any_order(site, place):
    rtstruct = drawn(slices := t2(), SeriesInstanceUID=slices[0].SeriesInstanceUID)
    raw = under_new_uids(rtstruct, SOPClassUID=uid.RawDataStorage, Modality="MR")
    del raw.FrameOfReferenceUID
    objects = [*slices[:place], raw, rtstruct, *slices[place:]]
    site.receive(objects)
    site.take([*objects, *t2(3)])
    assert site.states() == ["sending"]
    assert examine(site.archive, iter).faults == []


def test_erasing_a_borrowers_patient_leaves_the_images(any_site):
    slices = t2()
    rtstruct = drawn(slices, SeriesInstanceUID=slices[0].SeriesInstanceUID, PatientID="other")
    any_site.take([rtstruct, *slices])
    assert erase(any_site.archive, "other", None, "a test")["files"] == 1
    assert examine(any_site.archive, iter).files == 12
