import csv
import json

import numpy as np
import pytest
import SimpleITK as sitk

from agent.dicom.write.synthetic import new_study
from tests.support.patients.scans import clinicians, layout_of, save, series, toy_image, values


@pytest.fixture
def run(site, contourd):
    return lambda *more: contourd("run", "in", "--out", "out", "--config", site.path, *more)


def summary(folder):
    with (folder / "out" / "summary.csv").open(encoding="utf-8-sig") as file:
        return {row["patient_id"]: row for row in csv.DictReader(file)}


def written(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_a_clean_run_writes_results_once_and_sends_nothing(run, tps, site, tmp_path):
    save(series(), tmp_path / "in" / "deep" / "er")
    (tmp_path / "in" / "notes.txt").write_text("not DICOM")
    assert [run()[0], run()[0]] == [0, 0]
    assert written(tmp_path / "out/released") == [
        "RTSTRUCT.dcm",
        "SEG.dcm",
        "SR.dcm",
        "preview.png",
    ]
    assert tps.received == []
    assert site.jobs() == []


def test_trouble_is_named_and_the_rest_is_still_done(run, tmp_path):
    save(series(study=new_study("good")), tmp_path / "in")
    save(series(toy_image(cut=True), new_study("short")), tmp_path / "in")
    save(series(study=new_study("gap")), tmp_path / "in")[5].unlink()
    last = save(series(study=new_study("cut")), tmp_path / "in")[-1]
    last.write_bytes(last.read_bytes()[:-50])
    (tmp_path / "in" / "apart").mkdir()  # or it would hold the series beside it
    (tmp_path / "in" / "apart" / "empty.dcm").touch()
    code, printed = run()
    outcomes = {patient: row["outcome"] for patient, row in summary(tmp_path).items()}
    assert outcomes == {"good": "released", "short": "held", "gap": "unusable", "cut": "unusable"}
    assert code == 1
    assert "empty.dcm cannot be read" in printed
    assert [len(written(tmp_path / "out" / state)) for state in ("released", "held")] == [4, 4]


def test_a_patient_id_stays_text_in_paths_tables_and_the_terminal(run, tmp_path):
    hostile = "=1+1/../../[bold]\x1b[2J"
    save(series(study=new_study(hostile)), tmp_path / "in")
    _, printed = run()
    assert "[bold]" in printed
    assert "\x1b" not in printed
    assert next(iter(summary(tmp_path))).startswith("'=1+1")
    assert len(list((tmp_path / "out" / "released").glob("*/RTSTRUCT.dcm"))) == 1


def test_a_rule_that_is_off_runs_only_when_it_is_named(run, site, tmp_path):
    site.configure(rule="enabled = false")
    save(series(), tmp_path / "in")
    run()
    assert summary(tmp_path)["P1"]["outcome"] == "no match"
    run("--rule", "planning-ct")
    assert summary(tmp_path)["P1"]["outcome"] == "released"


def test_a_wrong_call_exits_with_2(run, tmp_path):
    assert run()[0] == 2
    (tmp_path / "in").mkdir()
    assert run("--rule", "nope")[0] == 2
    assert run() == (1, "Error: No DICOM was found among 0 files.\n")


def test_explain_gives_facts_and_reasons(contourd, tmp_path):
    save(series(DistanceSourceToPatient=1000), tmp_path / "in")
    (listed,) = json.loads(contourd("explain", "in", "--json")[1])
    assert listed["facts"]["slices"] == 12
    assert listed["status"] == "no match"
    assert "cone_beam is true; the rule wants false" in contourd("explain", "in")[1]


def test_export_writes_the_volume_and_each_mask_in_place(contourd, tmp_path):
    slices, gland = series(), values(toy_image()) == 700
    stack = layout_of(slices, tmp_path / "in").only_stack()
    rtstruct = clinicians({"../Lt Parotid": gland, "a": gland, "A": ~gland}, stack)
    save([rtstruct], tmp_path / "in")
    assert contourd("export", "in", "--out", "out")[0] == 0
    volume = sitk.ReadImage(tmp_path / "out" / f"{slices[0].SeriesInstanceUID}.nii.gz")
    masks = tmp_path / "out" / rtstruct.SOPInstanceUID
    assert written(masks) == ["A_3.nii.gz", "_._Lt_Parotid.nii.gz", "a.nii.gz"]
    assert np.array_equal(values(volume), values(toy_image()))
    assert np.array_equal(values(mask := sitk.ReadImage(masks / "a.nii.gz")), gland)
    assert mask.GetOrigin() == volume.GetOrigin() == (-20, -30, 100)


def test_structures_without_their_images_say_what_to_add(contourd, tmp_path):
    stack = layout_of(series(), tmp_path / "ct").only_stack()
    save([clinicians({"a": values(toy_image()) > 0}, stack)], tmp_path / "in")
    code, printed = contourd("export", "in", "--out", "out")
    assert code == 1
    assert "No series here fit" in printed
