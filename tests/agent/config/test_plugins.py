import os
import subprocess
import sys
from pathlib import Path

from agent.demo.scanner import transmit
from tests.support import wait_until
from tests.support.running import address, running
from tests.support.scans import series

EXAMPLE = Path(__file__).parents[3] / "examples" / "bones"
RULE = '[rules.bones]\npipeline = "bones"\nwhen = { Modality = "CT" }'


def test_an_installed_plug_in_gets_its_series_and_its_result_is_sent(
    site, tps, tmp_path, monkeypatch
):
    offline = "--no-index", "--no-build-isolation", "--target", tmp_path / "packages"
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, EXAMPLE], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "packages"), prepend=os.pathsep)
    site.configure(RULE, rule="enabled = false")
    with running(site):
        transmit(series(), address(site))
        wait_until(lambda: len(tps.received) == 3)
    assert [roi.ROIName for roi in tps.received[0].StructureSetROISequence] == ["Bones"]
