"""Input past a stated limit is refused by name, also with little memory."""

import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from agent.demo.scanner import transmit
from agent.demo.tour import CONTOURD
from agent.dicom.files import read
from agent.dicom.images import stacks
from agent.dicom.structures import rois
from agent.dimse.scu import Caller, Fate, UnreachableError, contexts_for
from agent.intake.listener import Listener
from pipelines.contract import InputError
from tests.support import wait_until
from tests.support.patients.scans import drawn_by_points, layout_of, save, series
from tests.support.running import address, get, running


def test_a_large_object_is_stored_or_refused_without_being_held_in_memory(site):
    site.configure("[limits]\nobject_mb = 210")
    huge, large, small = series()[:3]
    huge.PixelData, large.PixelData = bytes(220_000_000), bytes(200_000_000)
    with running(site) as node:
        wait_until(lambda: get(site, "/healthz"))
        status = Path(f"/proc/{node.pid}/status").read_text()
        used = int(status.split("VmData:")[1].split()[0]) * 1024
        resource.prlimit(node.pid, resource.RLIMIT_DATA, (used + 150_000_000,) * 2)
        refused, *stored = transmit([huge, large, small], address(site))
    assert "larger than the limit of 210 MB" in refused.message
    assert [each.fate for each in stored] == [Fate.STORED] * 2
    kept = max(site.config.data_dir.rglob("*.dcm"), key=lambda path: path.stat().st_size)
    assert read(kept) == large


def test_an_association_past_the_limit_is_turned_away_until_one_ends(site):
    site.configure("[limits]\nassociations = 1")
    caller = Caller("SCANNER")
    with Listener(site.archive, site.config) as listener:
        with (
            caller.connect(address(site), contexts_for([uid.CTImageStorage])),
            pytest.raises(UnreachableError, match=r"limit exceeded"),
        ):
            caller.echo(address(site))
        wait_until(lambda: not listener.transfers)
        caller.echo(address(site))


@pytest.mark.parametrize(
    ("claim", "said"),
    [
        ({"Rows": 60_000, "Columns": 60_000}, "voxels; the limit is"),
        ({"NumberOfFrames": 2**31 - 1}, "images; the limit is"),
    ],
)
def test_small_files_that_claim_a_vast_scan_are_refused_under_a_memory_cap(tmp_path, claim, said):
    for dataset in (slices := series(**claim)):
        dataset.update(claim | {"PixelData": encapsulate([bytes(64)])})
        dataset.file_meta.TransferSyntaxUID = uid.RLELossless
    save(slices, tmp_path / "in")
    done = subprocess.run(
        [*CONTOURD, "export", tmp_path / "in", "--out", tmp_path / "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**9,) * 2),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert said in done.stdout


def test_too_many_slices_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(stacks, "MOST_SLICES", 11)
    assert layout_of(series(), tmp_path).problem == "The volume has 12 slices; the limit is 11."


def test_too_many_contour_points_are_named_before_they_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(rois, "MOST_CONTOUR_POINTS", 99)
    monkeypatch.setattr(rois, "points_of", None)
    drawing = drawn_by_points(tmp_path, [("CLOSED_PLANAR", np.zeros((50, 3)))] * 2)
    with pytest.raises(InputError, match="100 contour points; the limit is 99"):
        _ = drawing.rois
