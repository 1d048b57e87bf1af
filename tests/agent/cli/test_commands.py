import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from filelock import FileLock
from pydicom import dcmread

from agent.cli.main import app
from agent.config.loading import load_config
from agent.dicom.write.synthetic import new_study
from pipelines.tubarial import TUBARIALS
from tests.support import validation_errors
from tests.support.patients.scans import series, toy_image


def test_init_writes_valid_settings_and_never_overwrites(contourd, tmp_path):
    assert [contourd("init", "site")[0], contourd("init", "site")[0]] == [0, 1]
    assert load_config(tmp_path / "site" / "contourd.toml").peers["tps"].send == ("RTSTRUCT",)


def test_check_passes_with_a_tps_that_answers(site, tps, contourd):
    site.configure(rule='release = "review"')
    code, printed = contourd("check")
    assert code == 0
    assert "after a person's review" in printed
    assert f"CONTOURD on port {site.config.listen.port}, from this machine only" in printed
    assert f"http://127.0.0.1:{site.config.console.port}" in printed


def test_status_says_whether_the_node_runs(site, contourd):
    site.take(series())
    lock = site.config.data_dir / "serve.lock"
    assert bool(re.search("Node +stopped", contourd("status")[1]))
    assert not lock.exists()
    with FileLock(lock):
        assert json.loads(contourd("status", "--json")[1])["running"] is True


@pytest.mark.parametrize("group", [(), ("jobs",), ("models",), ("train",)])
def test_help_cuts_off_no_summary(contourd, group):
    code, printed = contourd(*group, "--help")
    assert code == 0
    assert "..." not in printed.partition("Commands:")[2]


def commands_in(command):
    yield command
    for each in getattr(command, "commands", {}).values():
        yield from commands_in(each)


def test_every_argument_and_option_has_a_help_that_is_a_sentence():
    lacking = [
        (command.name, each.name)
        for command in commands_in(typer.main.get_command(app))
        for each in command.params
        if not re.fullmatch(r"[A-Z].+\.", each.help or "")
    ]
    assert lacking == []


def test_check_names_a_silent_peer_and_a_missing_pipeline(site, contourd):
    site.configure(more='[rules.mine]\npipeline = "nope"\nwhen = {}')
    code, printed = contourd("check", "--json")
    failed = {each["subject"] for each in json.loads(printed) if not each["ok"]}
    assert code == 1
    assert failed == {"peer tps", "rule mine"}


def test_missing_settings_say_how_to_get_them(contourd):
    code, printed = contourd("serve")
    assert code == 2
    assert "contourd init" in printed


def test_a_held_job_is_found_read_and_released(site, tps, contourd):
    site.take(series())
    site.take(series(toy_image(cut=True), new_study("P2")))
    (held,) = json.loads(contourd("jobs", "--state", "held", "--json")[1])
    assert "Parotid_L is cut off" in contourd("jobs", "--patient", "P2")[1]
    assert "preview.png" in contourd("jobs", "--config", site.path, "show", held["id"])[1]
    assert "It has Parotid_L, Parotid_R" in contourd("jobs", "release", 2, "--only", "Nope")[1]
    assert contourd("jobs", "release", 2, "--only", "Parotid_R") == (0, "Released job 2 to tps.\n")
    site.deliver()
    assert site.states() == ["sent", "sent"]
    events = [
        each["event"] for each in json.loads(contourd("audit", "--patient", "P2", "--json")[1])
    ]
    assert events[:5] == ["received", "contoured", "patients listed", "viewed", "released"]
    assert "The trail is whole" in contourd("audit", "verify")[1]


def test_the_other_verbs(site, contourd):
    site.take(series(toy_image(cut=True)))
    verbs = [
        ("reject", 1, "--reason", "short"),
        ("retry", 1),
        ("cancel", 2),
        ("resend", 2),
        ("show", 9),
    ]
    assert [contourd("jobs", *verb)[0] for verb in verbs] == [0, 0, 0, 1, 1]
    assert site.states() == ["rejected", "cancelled"]


def test_series_says_why_nothing_happened(site, contourd):
    site.take(slices := series(DistanceSourceToPatient=1000))
    assert "a daily image" in contourd("series")[1]
    assert "a daily image" in contourd("series", slices[0].SeriesInstanceUID[-8:])[1]
    assert contourd("series", "%")[0] == 1


def test_only_the_worker_imports_torch():
    modules = "agent.cli.main, agent.node, agent.tools.batch"
    modules += ", pipelines.ct, pipelines.followup, pipelines.dce"
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert b"torch" not in loaded.split()


@pytest.fixture
def demo(contourd, tmp_path):
    """What it printed, and its folder. `.ci/wheel` has run one already, from the wheel."""
    if ran_in := os.environ.get("DEMO_RAN_IN"):
        return Path(ran_in, "demo.log").read_text(), Path(ran_in, "demo-output")
    code, printed = contourd("demo")
    assert code == 0, printed
    return printed, tmp_path / "demo-output"


@pytest.mark.demo
def test_the_demo_shows_each_outcome_with_the_real_model(contourd, demo):
    printed, folder = demo
    rows = [line.split()[:2] for line in printed.splitlines() if line.startswith("DEMO-")]
    rows.remove(["DEMO-CT", "held"])
    outcomes = dict(rows)
    assert re.search(r"week 4: Parotid_L [\d.]+ cm3 \(-\d+%\).*GTVp [\d.]+ cm3, CTV_7000 ", printed)
    assert outcomes == {
        "DEMO-CT": "released",
        "DEMO-SHORT": "held",
        "DEMO-PHANTOM": "skipped",
        "DEMO-T2": "released",
        "DEMO-DCE": "held",
        **{f"DEMO-PSMA-{number}": "training" for number in (1, 2, 3)},
        "DEMO-TUBARIAL": "released",
    }
    assert re.search(
        r"Parotid_L, in each contour: [\d.]+ Gy .clinician., [\d.]+ Gy .contourd", printed
    )
    assert re.search(r"gland was given [\d.]+ \+ [\d.]+ = [\d.]+ Gy", printed)
    report = (folder / "commissioning" / "commissioning.html").read_text()
    assert re.search(r"data:image/jpeg.*Parotid_L in P01", report)
    assert "DEMO-" not in report
    arrived = sorted((folder / "tps").iterdir())
    released = {patient for patient, outcome in outcomes.items() if outcome == "released"}
    assert {dcmread(path).PatientID for path in arrived} == released
    drawn = [dcmread(path) for path in arrived if path.name.startswith("RTSTRUCT")]
    (last,) = (each for each in drawn if each.PatientID == "DEMO-TUBARIAL")
    assert {roi.ROIName for roi in last.StructureSetROISequence} >= set(TUBARIALS)
    contourd("init")
    assert "real node" in contourd("models", "activate", folder / "demo-tubarial")[1]
    assert [error for path in arrived for error in validation_errors(path)] == []


def test_the_demo_clears_no_folder_but_its_own(site, contourd, tmp_path):
    code, printed = contourd("demo", "--out", tmp_path)
    assert code == 1
    assert "holds other files" in printed
    assert site.path.exists()
