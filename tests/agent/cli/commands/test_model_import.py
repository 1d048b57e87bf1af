import json

import pytest
from pydicom import dcmread

from agent.demo.phantoms import head_ct
from tests.support.networks.foreign import onnx_file
from tests.support.networks.nnunets import results_folder
from tests.support.patients.scans import save, series


@pytest.mark.usefixtures("ct_networks")
def test_another_makers_organs_join_the_one_set_which_is_held(contourd, tmp_path):
    contourd("init")
    save(series(head_ct(pixel_mm=4.6)), tmp_path / "ct")
    code, printed = contourd("models", "import", onnx_file(tmp_path / "bones.onnx"))
    assert code == 0
    assert "in the whole body" in printed
    assert "approve bones" in printed
    assert contourd("models", "activate", "bones")[0] == 0
    contourd("run", "ct", "--out", "after", "--config", "contourd.toml")
    (path,) = tmp_path.glob("after/held/*/RTSTRUCT.dcm")
    names = {roi.ROIName.replace("~", "") for roi in dcmread(path).StructureSetROISequence}
    assert {"Parotid_L", "Dense"} <= names


def test_the_site_corrects_the_names(contourd, tmp_path):
    (tmp_path / "contourd.toml").write_text('[aliases]\nLarynx = ["thing"]')
    folder = results_folder(tmp_path)
    renamed = "--rename", "eye_right=Lens_R", "--rename", "eye_left="
    assert contourd("models", "import", folder)[0] == 0
    assert "Give another --name" in contourd("models", "import", folder, *renamed)[1]
    assert contourd("models", "import", folder / "plans.json", "--name", "b", *renamed)[0] == 0
    listed = {each["name"]: each for each in json.loads(contourd("models", "list", "--json")[1])}
    assert listed["Dataset007_Toy"]["structures"] == ["Eye_R", "Eye_L", "Larynx"]
    assert listed["b"]["structures"] == ["Lens_R", "Larynx"]
    assert listed["b"]["sha256"] != listed["Dataset007_Toy"]["sha256"]
    for arguments, message in {
        (folder, "--rename", "thing"): "as LABEL=NAME",
        (folder, "--rename", "thing=a\\b"): "cannot be imported",
        (folder, "--name", "a b"): "For --name",
        (folder, "--orientation", "RA"): "three letters",
        (folder / "fold_0" / "checkpoint_final.pth",): "needs its plans",
        (folder / "fold_0",): "no card.json",
    }.items():
        code, printed = contourd("models", "import", *arguments)
        assert code == 1, printed
        assert message in printed, printed
