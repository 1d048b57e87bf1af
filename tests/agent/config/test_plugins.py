import os
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import pytest
import toy

from agent.config import plugins
from agent.demo.scanner import transmit
from pipelines.contract import Code, NeedsModel, NeedsSearchBox, NeedsVolume
from tests.support import wait_until
from tests.support.patients.scans import series
from tests.support.running import address, running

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


@pytest.fixture
def install(monkeypatch):
    def as_mine(target):
        named = {"mine": target, "sound": "toy:MODELLED"}
        found = EntryPoints(EntryPoint(*each, plugins.GROUP) for each in named.items())
        monkeypatch.setattr(plugins, "entry_points", lambda group: found)

    yield as_mine
    plugins.load_pipeline.cache_clear()


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"draws_on": "ct"}, "`draws_on` is 'ct'; .* a scan: 'scan'"),
        ({"inputs": {"scan": NeedsSearchBox()}}, r"`draws_on` .* NeedsVolume\(\)"),
        ({"inputs": {"scan": NeedsModel("toy")}}, "`draws_on`"),
        ({"inputs": {"scan": NeedsVolume}}, r"input 'scan' .* one of NeedsVolume\(\)"),
        ({"inputs": ["scan"]}, "`inputs` must map"),
        ({"inputs": {"scan": NeedsVolume(), "m": NeedsModel(None)}}, "input 'm' .* `kind`"),
        ({"version": 1}, "`version` is 1"),
        ({"run": "toy.run"}, "`run` must be a function that takes scan"),
        ({"run": lambda ct: None}, "`run` .* 'ct'"),
    ],
)
def test_a_faulty_declaration_is_named(install, monkeypatch, changes, said):
    monkeypatch.setattr(toy, "MINE", replace(toy.PIPELINE, **changes), raising=False)
    install("toy:MINE")
    with pytest.raises(plugins.PluginError, match=f"pipeline 'mine' .*{said}") as caught:
        plugins.load_pipeline("mine")
    assert caught.value.code is Code.PIPELINE_FAULT


def test_a_plug_in_that_cannot_be_imported_is_reported_and_spares_others(install, site, contourd):
    install("a_missing_package:PIPELINE")
    site.configure(pipeline="mine")
    for command, status in (("check", 1), ("serve", 2)):
        code, printed = contourd(command)
        assert code == status
        assert "ModuleNotFoundError" in printed
    assert plugins.needs_of_kind("toy") == [NeedsModel("toy")]
