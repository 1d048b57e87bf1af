import copy
import tracemalloc

import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from sqlalchemy import select

from agent.archive.instances import duplicates
from agent.archive.instances.transfers import Arrival
from agent.archive.tables import Instance
from agent.dicom.compare import Pixels, compare_pixels
from agent.dicom.files import read_header
from tests.support.patients.scans import save, series, under_new_uids


def current(site):
    with site.archive.reading() as db:
        return db.scalars(select(Instance).filter_by(current=True)).all()


def compressed(dataset):
    twin = copy.deepcopy(dataset)
    twin.compress(uid.RLELossless, generate_instance_uid=False)
    return twin


@pytest.mark.parametrize("correction", [{"PatientID": "RIGHT"}, {"PatientName": "Right^B"}])
def test_a_correction_under_new_uids_withdraws_at_once_and_is_held(any_site, correction):
    any_site.take(slices := series())
    corrected = [under_new_uids(each, **correction) for each in slices]
    any_site.receive(corrected[:1])
    assert any_site.states() == ["withdrawn"]
    any_site.take(corrected[1:])
    assert {each.sop_uid for each in current(any_site)} == {s.SOPInstanceUID for s in corrected}
    job = any_site.jobs()[-1]
    assert job["state"] == "held"
    assert job["patient_id"] == corrected[0].PatientID
    assert "first came under another" in str(job)


def test_copies_are_compared_outside_the_write_lock(site, monkeypatch):
    locked = []

    def watched(*headers):
        locked.append(site.archive.turn.locked())
        return compare_pixels(*headers)

    monkeypatch.setattr(duplicates, "compare_pixels", watched)
    image = series()[4]
    assert site.receive([image, compressed(image)]) == [Arrival.NEW, Arrival.SAME]
    assert locked == [False]


def test_copies_are_compared_a_frame_at_a_time(tmp_path):
    image, frames = series()[0], np.zeros((100, 128, 128), "<i2")
    image.set_pixel_data(frames, "MONOCHROME2", 16, generate_instance_uid=False)
    paths = save([image], tmp_path / "plain") + save([compressed(image)], tmp_path / "small")
    frames[-1, -1, -1] = 1
    image.PixelData = frames.tobytes()
    paths += save([image], tmp_path / "other")
    plain, small, other = paths
    assert compare_pixels(read_header(other), read_header(small)) is Pixels.DIFFERENT
    tracemalloc.start()
    found = compare_pixels(read_header(plain), read_header(small))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == Pixels.SAME
    assert peak < frames.nbytes / 2


@pytest.mark.parametrize("encode", [copy.deepcopy, compressed])
def test_a_resend_mends_a_copy_that_has_changed_on_disk(site, encode):
    site.receive([image := series()[4]])
    path = site.archive.path_of(*current(site))
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    assert site.receive([encode(image)]) != [Arrival.CHANGED]
    assert site.archive.sound_path_of(*current(site)).exists()


def test_a_sound_copy_wins_over_one_that_cannot_be_decoded_in_either_order(site):
    broken = compressed(image := series()[4])
    broken.PixelData = encapsulate([bytes(64)])
    assert site.receive([broken, image, broken]) == [Arrival.NEW, Arrival.NEW, Arrival.SAME]
    kept = read_header(site.archive.path_of(*current(site))).dataset
    assert kept.PixelData == image.PixelData
