import json
import shutil

import pytest
import SimpleITK as sitk
import torch
from pydicom import dcmread
from safetensors.torch import load_file, save_file

from agent.archive.models.store import ModelStore
from agent.config.plugins import load_pipeline
from agent.demo.phantoms import head_ct
from agent.dicom.write.synthetic import new_study
from agent.inputs.models import choose_models
from agent.training.folder_cases import read_case
from pipelines.contract import InputError
from pipelines.ct.settings import STRUCTURES
from pipelines.imaging.geometry import volume_cm3
from pipelines.learning.validation import hold_out
from pipelines.models import BUNDLED, CARD, DEMO_KEY, WEIGHTS, checksum
from pipelines.tubarial import TUBARIALS
from tests.support.networks.checkpoints import seeded_state
from tests.support.patients.scans import clinicians, layout_of, save, series, toy_image, values

LEVELS = {"Lt Parotid": 700, "parotid_R": 800}


def ct():
    image = toy_image()
    image[:2, :, :] = -1000
    return image


def nifti_case(folder):
    folder.mkdir(parents=True)
    sitk.WriteImage(ct(), folder / "ct.nii.gz")
    for name, level in LEVELS.items():
        sitk.WriteImage(ct() == level, folder / f"{name}.nii.gz")
    return folder


def dicom_case(folder, **changes):
    stack = layout_of(series(ct(), new_study(folder.name)), folder).only_stack()
    masks = {name: values(ct()) == level for name, level in LEVELS.items()}
    save([clinicians(masks, stack, **changes)], folder)
    return folder


@pytest.fixture
def own_model(tmp_path):
    folder = shutil.copytree(BUNDLED / "openkbp", tmp_path / "elsewhere")
    rewrite(folder, name="own")
    return folder


def active(contourd):
    return [m["name"] for m in json.loads(contourd("models", "list", "--json")[1]) if m["active"]]


def test_the_bundled_model_is_shown_without_settings(contourd):
    assert "openkbp" in active(contourd)
    assert "Babier" in contourd("models", "show", "openkbp")[1]


def test_a_model_is_copied_in_activated_and_given_up_again(site, contourd, own_model):
    assert contourd("models", "activate", own_model)[0] == 0
    shutil.rmtree(own_model)
    assert "own" in active(contourd)
    assert "openkbp" not in active(contourd)
    contourd("models", "activate", "openkbp")
    assert "own" not in active(contourd)
    assert site.events() == ["model activated"] * 2


def test_damaged_weights_are_not_activated(site, contourd, own_model):
    (own_model / WEIGHTS).write_bytes(b"cut")
    assert "checksum" in contourd("models", "activate", own_model)[1]
    assert "own" not in active(contourd)


def rewrite(folder, **changes):
    (folder / CARD).write_text(json.dumps(json.loads((folder / CARD).read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"kind": "dce"}, "do not fit"),
        ({"kind": "tubarial"}, "other structures than the tubarial"),
        ({"kind": "tubarial", "structures": TUBARIALS}, "do not fit"),
        ({"kind": "../x"}, "No installed pipeline"),
        ({"preprocessing": {"outputs": ["Parotid_L"], "settings": {}}}, "do not fit"),
    ],
)
def test_a_model_that_does_not_fit_its_card_is_refused(site, contourd, own_model, changes, cause):
    rewrite(own_model, **changes)
    for verb in ("import", "activate"):
        code, printed = contourd("models", verb, own_model)
        assert code == 1
        assert cause in printed
        assert site.events() == []


def test_a_rollback_undoes_one_activation_at_a_time(site, contourd, own_model):
    contourd("models", "activate", own_model)
    rewrite(own_model, name="newer")
    contourd("models", "import", own_model)
    assert "own" in active(contourd)
    contourd("models", "activate", "newer")
    assert "kind ct: own." in contourd("models", "rollback", "ct")[1]
    assert "kind ct: openkbp." in contourd("models", "rollback", "ct")[1]
    assert "nothing to undo" in contourd("models", "rollback", "ct")[1]
    assert site.events()[1:] == ["model imported", "model activated", *["model rolled back"] * 2]


def test_a_demo_model_is_refused_on_a_real_node_however_it_gets_there(site, contourd, own_model):
    save_file(load_file(own_model / WEIGHTS), own_model / WEIGHTS, {DEMO_KEY: "yes"})
    rewrite(own_model, sha256=checksum(own_model / WEIGHTS))
    assert "cannot be used on a real node" in contourd("models", "activate", own_model)[1]
    shutil.copytree(own_model, site.config.data_dir / "models" / "own")
    (site.config.data_dir / "models" / "ct.active").write_text("own")
    with pytest.raises(InputError, match="real node"):
        choose_models(load_pipeline("ct"), ModelStore(site.config.data_dir))


@pytest.mark.usefixtures("ct_networks")
def test_an_imported_checkpoint_adds_its_glands_to_the_one_structure_set(contourd, tmp_path):
    contourd("init")
    save(series(head_ct(pixel_mm=4.6)), tmp_path / "ct")
    assert "contourd train tubarial" in contourd("check")[1]
    torch.save(seeded_state(), tmp_path / "published.pt")
    assert contourd("models", "import", "published.pt")[0] == 0
    assert contourd("models", "activate", "tubarial-published")[0] == 0
    contourd("run", "ct", "--out", "after", "--config", "contourd.toml")
    (path,) = tmp_path.glob("after/held/*/RTSTRUCT.dcm")  # the weights are noise, so it is held
    names = [roi.ROIName.replace("~", "") for roi in dcmread(path).StructureSetROISequence]
    assert names == [*STRUCTURES, "SpinalCord", "Esophagus", "Brain", *TUBARIALS, "External"]
    for result in path.parent.glob("*.dcm"):
        models = [each.split()[0] for each in dcmread(result).SoftwareVersions[1:]]
        assert models == ["openkbp", "openkbp-neck", "tubarial-published"]


@pytest.mark.parametrize("make", [nifti_case, dicom_case])
def test_a_case_reads_the_same_from_either_format(tmp_path, make):
    case = read_case(make(tmp_path / "a"), STRUCTURES)
    volumes = {name: volume_cm3(mask) for name, mask in case.masks.items()}
    assert volumes == pytest.approx({"Parotid_L": 2.592, "Parotid_R": 2.43})


def test_the_nodes_unreviewed_output_is_no_training_label(tmp_path):
    with pytest.raises(InputError, match="Case a: it needs one CT with one clinician's"):
        read_case(dicom_case(tmp_path / "a", Manufacturer="contourd"), STRUCTURES)


def test_a_fifth_of_the_cases_is_held_out_and_none_that_a_model_has_seen():
    patients = [str(number) for number in range(20)]
    assert len(scoring := hold_out(patients)) == 4
    assert hold_out(patients, seen=scoring).isdisjoint(scoring)


def test_training_scores_its_model_and_a_poor_one_cannot_be_used(site, contourd, tmp_path):
    nifti_case(tmp_path / "cases" / "a")
    dicom_case(tmp_path / "cases" / "b")
    code, printed = contourd("train", "ct", "cases", "--out", "poor", "--steps", 2)
    assert code == 1
    assert "segmenter: step 2 of 2" in printed
    assert "scored too low" in printed
    assert "did not pass its validation" in contourd("models", "activate", "poor")[1]
    assert "other cases or settings" in contourd("train", "ct", "cases", "--out", "poor")[1]
