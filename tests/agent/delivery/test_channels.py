import numpy as np
import pytest
from pydicom import uid

from agent.delivery.folders import MARKER_FILE
from agent.demo.tps import RESULTS, PlanningSystem
from agent.dicom.files import read_header
from agent.dicom.images.stacks import lay_out
from agent.dicom.structures.structure_set import StructureSet
from pipelines.imaging.geometry import centroid, volume_cm3
from tests.support import validation_errors
from tests.support.patients.scans import series

WITH_CT = (*RESULTS, uid.CTImageStorage)


@pytest.mark.parametrize("compressed", [False, True])
def test_the_images_go_before_their_contours(site, tmp_path, compressed):
    site.configure("send_images = true")
    slices = series()
    pixels = {each.SOPInstanceUID: each.pixel_array for each in slices}
    for dataset in slices if compressed else ():
        dataset.compress(uid.RLELossless, generate_instance_uid=False)
    site.take(slices)
    with PlanningSystem(tmp_path / "tps", site.tps_port, WITH_CT) as tps:
        site.deliver()
    assert [each.Modality for each in tps.received] == ["CT"] * 12 + ["RTSTRUCT", "SEG", "SR"]
    assert all(np.array_equal(e.pixel_array, pixels[e.SOPInstanceUID]) for e in tps.received[:12])
    assert site.events().count("sent") == 4


def test_contours_wait_while_their_images_cannot_be_stored(site, tmp_path):
    class Full(PlanningSystem):
        def on_store(self, event):
            return 0xA700 if event.dataset.Modality == "CT" else super().on_store(event)

    site.configure("send_images = true")
    site.take(series())
    with Full(tmp_path / "tps", site.tps_port, WITH_CT) as tps:
        site.deliver()
    assert tps.received == []
    assert site.states() == ["sending"]


def test_a_contour_that_explicit_vr_cannot_hold_is_not_sent(site, tmp_path, monkeypatch):
    monkeypatch.setattr("agent.delivery.peers.LONGEST_EXPLICIT_VALUE", 10)
    site.take(series())
    with PlanningSystem(tmp_path / "tps", site.tps_port, syntax=uid.ExplicitVRLittleEndian) as tps:
        site.deliver()
    assert [each.Modality for each in tps.received] == ["SEG", "SR"]
    assert "a contour is too long" in site.jobs()[0]["deliveries"][0]["message"]


def test_a_folder_that_is_not_mounted_is_waited_for(site, tmp_path):
    site.configure('[folders.out]\npath = "out"\nsend = ["SEG"]', 'destinations = ["out"]')
    site.take(series())
    site.deliver("out")
    assert site.states() == ["sending"]
    assert not (tmp_path / "out").exists()
    (tmp_path / "out").mkdir()
    site.deliver("out")
    assert site.states() == ["sent"]
    assert len(list(tmp_path.glob("out/P1/SEG_*.dcm"))) == 1


def test_a_bare_mount_point_swallows_no_result(site, tmp_path, contourd):
    site.configure('[folders.out]\npath = "out"\nsend = ["SEG"]', 'destinations = ["out"]')
    (out := tmp_path / "out").mkdir()
    site.outbox("out").turn()
    (out / MARKER_FILE).unlink()  # as an importer that clears the folder does
    site.take(series())
    site.deliver("out")
    out.rename(tmp_path / "share")
    out.mkdir()
    contourd("pause", "out")
    contourd("resume", "out")
    site.take(series())
    site.deliver("out")
    assert site.states() == ["sent", "sending"]
    assert [*out.iterdir()] == []
    assert "may not be mounted" in contourd("status")[1]
    contourd("resume", "out")
    site.deliver("out")
    assert site.states() == ["sent", "sent"]


def test_a_share_that_was_never_mounted_is_known_from_fstab(site, tmp_path, monkeypatch):
    site.configure('[folders.out]\npath = "a share/out"\nsend = ["SEG"]', 'destinations = ["out"]')
    (tmp_path / "a share" / "out").mkdir(parents=True)
    (tmp_path / "fstab").write_text(f"# a\n/dev/a / ext4\n//tps/in {tmp_path}/a\\040share cifs\n")
    monkeypatch.setattr("agent.delivery.folders.FSTAB", tmp_path / "fstab")
    site.take(series())
    site.deliver("out")
    assert site.jobs()[0]["deliveries"][0]["message"] == f"{tmp_path}/a share is not mounted."


def test_a_paused_destination_gets_its_results_once_resumed(site, tps, contourd):
    contourd("pause", "tps")
    site.take(series())
    site.deliver()
    assert tps.received == []
    assert "paused" in contourd("status")[1]
    contourd("resume", "tps")
    site.deliver()
    assert len(tps.received) == 3
    assert site.events()[0] == "destination paused"


def test_shadow_mode_sends_nothing_then_or_later_unless_asked(site, tps, contourd):
    site.top = "shadow = true"
    site.configure()
    site.take(series())
    assert "shadow mode" in contourd("jobs", "resend", 1)[1]
    site.top = ""
    site.configure()
    site.deliver()
    assert tps.received == []
    assert site.states() == ["shadowed"]
    contourd("jobs", "resend", 1)
    site.deliver()
    assert len(tps.received) == 3
    assert site.states() == ["sent"]


def test_the_commissioning_phantom_arrives_as_it_is_described(site, contourd, tmp_path):
    with PlanningSystem(tmp_path / "tps", site.tps_port, WITH_CT):
        code, printed = contourd("commission", "tps")
    slices, others = sorted(tmp_path.glob("tps/CT*")), sorted(tmp_path.glob("tps/[RS]*"))
    grid = lay_out(list(map(read_header, slices))).only_stack().grid()
    masks = {roi.name: roi.rasterise(grid).mask for roi in StructureSet.open(others[0]).rois}
    volumes = {"Box_L": 2 * 3 * 4, "Ball_R": 4 / 3 * np.pi * 1.5**3, "Frame": (16 - 4 + 1) * 2}
    assert {name: volume_cm3(m) for name, m in masks.items()} == pytest.approx(volumes, rel=0.01)
    assert centroid(masks["Box_L"]) == pytest.approx([50, -25, 20])
    assert code == 0
    assert "24.0" in printed
    assert "+50, -25, +20" in printed
    assert [error for path in (slices[0], *others) for error in validation_errors(path)] == []


def test_a_refusal_of_the_phantom_is_in_words(site, contourd, tmp_path):
    class Full(PlanningSystem):
        def on_store(self, event):
            return 0xA700

    with Full(tmp_path / "tps", site.tps_port, WITH_CT):
        code, printed = contourd("commission", "tps")
    assert code == 1
    assert "it has no room for the object" in " ".join(printed.split())
