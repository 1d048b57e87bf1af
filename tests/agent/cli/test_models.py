import json
import shutil

import pytest
import SimpleITK as sitk

from agent.cases import hold_out, read_case
from agent.demo.scanner import new_study
from pipelines.contract import InputError
from pipelines.ct.settings import STRUCTURES
from pipelines.geometry import volume_cm3
from pipelines.models import BUNDLED, CARD, WEIGHTS
from tests.support.scans import clinicians, layout_of, save, series, toy_image, values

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
    (folder / CARD).write_text(
        json.dumps(json.loads((folder / CARD).read_text()) | {"name": "own"})
    )
    return folder


def active(contourd):
    return [m["name"] for m in json.loads(contourd("models", "list", "--json")[1]) if m["active"]]


def test_the_bundled_model_is_shown_without_settings(contourd):
    assert "openkbp" in active(contourd)
    assert "Babier" in contourd("models", "show", "openkbp")[1]


def test_a_model_is_copied_in_activated_and_given_up_again(site, contourd, own_model):
    assert contourd("models", "activate", own_model)[0] == 0
    shutil.rmtree(own_model)
    assert ("own" in active(contourd), "openkbp" in active(contourd)) == (True, False)
    contourd("models", "activate", "openkbp")
    assert ("own" in active(contourd), site.events()) == (False, ["model activated"] * 2)


def test_damaged_weights_are_not_activated(site, contourd, own_model):
    (own_model / WEIGHTS).write_bytes(b"cut")
    assert "checksum" in contourd("models", "activate", own_model)[1]
    assert "own" not in active(contourd)


@pytest.mark.parametrize("make", [nifti_case, dicom_case])
def test_a_case_reads_the_same_from_either_format(tmp_path, make):
    case = read_case(make(tmp_path / "a"), STRUCTURES)
    volumes = {name: volume_cm3(mask) for name, mask in case.masks.items()}
    assert volumes == pytest.approx({"Parotid_L": 2.592, "Parotid_R": 2.43})


def test_the_nodes_unreviewed_output_is_no_training_label(tmp_path):
    with pytest.raises(InputError, match="Case a: it needs one CT with one clinician's"):
        read_case(dicom_case(tmp_path / "a", Manufacturer="contourd"), STRUCTURES)


def test_a_fifth_of_the_cases_is_held_out(tmp_path):
    learning, scoring = hold_out([tmp_path / str(number) for number in range(20)])
    assert (len(learning), len(scoring), len({*learning, *scoring})) == (16, 4, 20)


def test_training_scores_its_model_and_a_poor_one_cannot_be_used(site, contourd, tmp_path):
    nifti_case(tmp_path / "cases" / "a")
    dicom_case(tmp_path / "cases" / "b")
    code, printed = contourd("train", "ct", "cases", "--out", "poor", "--steps", 2)
    assert (code, "segmenter: step 2 of 2" in printed, "scored too low" in printed) == (
        1,
        True,
        True,
    )
    assert "did not pass its validation" in contourd("models", "activate", "poor")[1]
    assert "other cases or settings" in contourd("train", "ct", "cases", "--out", "poor")[1]
