import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from pipelines.contract import InputError
from pipelines.imaging.geometry import on_grid, voxels
from pipelines.imaging.scores import dice
from pipelines.imported.readers import nnunet
from tests.support.networks.foreign import as_drawn
from tests.support.networks.nnunets import KINDS, RECORD, results_folder, scan

VALUES = {"Eye_R": [1], "Eye_L": [2], "Thing": [3], "Whole": [1, 2], "Core": [2]}


@pytest.mark.parametrize("kind", KINDS)
def test_it_draws_what_nnunets_own_predictor_drew(imported, tmp_path, kind):
    model, theirs = imported(results_folder(tmp_path, kind), thorough=True), np.load(RECORD)[kind]
    ours = as_drawn(model, scan())
    assert list(ours) == (["Whole", "Core"] if "residual" in kind else ["Eye_R", "Eye_L", "Thing"])
    for name, mask in ours.items():
        assert mask.sum() > 50
        assert dice(mask, np.isin(theirs, VALUES[name])) > 0.99, name


def test_how_the_scan_lies_changes_nothing(imported, tmp_path):
    model = imported(results_folder(tmp_path, "3d_residual"))
    turned = sitk.DICOMOrient(scan(), "AIR")
    back = sitk.DICOMOrient(on_grid(as_drawn(model, turned)["Core"], turned), "LPS")
    assert back.GetOrigin() == pytest.approx(scan().GetOrigin())
    assert np.array_equal(voxels(back), as_drawn(model, scan())["Core"])


def named(title):
    return lambda plans, *_: plans.update(dataset_name=title)


@pytest.mark.parametrize(
    ("title", "orientation", "axes"),
    [
        ("Dataset007_Toy", None, "SPL"),
        ("Dataset007_Toy", "LAS", "SAL"),
        ("Dataset558_OAR258", None, "SAR"),
        ("Dataset775_head_glands_cavities_492subj", None, "SAR"),
        ("Dataset115_mandible", None, "SAR"),
        ("Dataset113_ToothFairy3", None, "SAR"),
        ("Dataset501_Parotids_120subj", None, "SPL"),
        ("Dataset775_head_glands_cavities_492subj_tuned", None, "SPL"),
        ("Dataset012_OAR250", None, "SPL"),
    ],
)
def test_a_reader_that_does_not_turn_scans(imported, tmp_path, title, orientation, axes):
    card = imported(results_folder(tmp_path, change=named(title)), orientation=orientation).card
    assert card.preprocessing["axes"] == axes
    assert any("LPS is assumed" in limit for limit in card.limits) == (axes == "SPL")


@pytest.mark.parametrize("given", ["dataset", "trainer", "zip"])
def test_a_published_model_is_known_by_its_folder_too(imported, tmp_path, given):
    trainer = results_folder(tmp_path / "results")
    dataset = trainer.parent.rename(tmp_path / "Dataset115_mandible")
    paths = {"dataset": dataset, "trainer": dataset / trainer.name}
    paths["zip"] = Path(shutil.make_archive(dataset, "zip", dataset))
    assert imported(paths[given]).card.preprocessing["axes"] == "SAR"


def test_a_site_s_model_stays_its_own_inside_a_publisher_s_folder(imported, tmp_path):
    results_folder(tmp_path / "Dataset115_mandible")
    assert imported(tmp_path / "Dataset115_mandible").card.preprocessing["axes"] == "SPL"


@pytest.mark.parametrize(
    ("title", "renamed", "name"),
    [
        ("Dataset293_TotalSegmentator_part3_cardiac_1559subj", {}, "SpinalCanal"),
        ("Dataset297_TotalSegmentator_total_3mm_1559subj", {"spinal_cord": "Canal"}, "Canal"),
        ("Dataset501_Parotids_120subj", {}, "SpinalCord"),
    ],
)
def test_totalsegmentator_s_spinal_cord_is_the_canal(imported, tmp_path, title, renamed, name):
    def change(plans, dataset, _):
        plans["dataset_name"] = title
        dataset["labels"]["spinal_cord"] = dataset["labels"].pop("thing")

    model = imported(results_folder(tmp_path, change=change), renamed=renamed)
    assert model.card.structures == ("Eye_R", "Eye_L", name)


def test_a_trainer_named_no_mirroring_is_not_mirrored(imported, tmp_path):
    folder = results_folder(
        tmp_path, change=lambda *its: its[2].update(trainer_name="A_NoMirroring")
    )
    assert imported(folder, thorough=True).card.preprocessing["mirror_axes"] == []


def test_a_zip_of_several_models_and_folds(imported, tmp_path):
    folder = results_folder(tmp_path / "results")
    results_folder(tmp_path / "results", "2d")
    packed = Path(shutil.make_archive(tmp_path / "models", "zip", tmp_path / "results"))
    with zipfile.ZipFile(packed, "a") as more:
        more.writestr("../outside.txt", "")
        more.writestr("__MACOSX/a/fold_0/checkpoint_final.pth", "")
    with pytest.raises(InputError, match=r"__2d/, .*__3d_fullres/\. Choose one with --pick"):
        imported(packed)
    assert imported(packed, pick="3d_fullres").card == imported(folder).card
    assert imported(packed, pick="3d", folds=["1"]).card.training["folds"] == "1"
    with pytest.raises(InputError, match="no finished fold 4"):
        imported(packed, pick="3d", folds=["4"])
    assert not list(tmp_path.parent.glob("**/outside.txt"))


def test_the_best_checkpoint_is_taken_where_it_is_the_only_one(imported, tmp_path):
    folder = results_folder(tmp_path)
    whole = imported(folder).card
    (folder / "fold_1/checkpoint_final.pth").rename(folder / "fold_1/checkpoint_best.pth")
    (folder / "fold_0/checkpoint_best.pth").write_bytes(b"not read")
    assert imported(folder).card.training["folds"] == "0"
    assert imported(folder, folds=["0", "1"]).card == whole
    (folder / "fold_0/checkpoint_final.pth").replace(folder / "fold_0/checkpoint_best.pth")
    assert imported(folder).card == whole


def test_the_first_releases_plans_are_read(imported, tmp_path):
    def as_early(plans, dataset, _):
        facts = plans.pop("foreground_intensity_properties_per_channel")
        plans["foreground_intensity_properties_by_modality"] = facts
        dataset["modality"] = dataset.pop("channel_names")
        del plans["label_manager"]

    early = imported(results_folder(tmp_path / "early", "2d", as_early))
    assert early.card == imported(results_folder(tmp_path, "2d")).card


def test_a_zip_is_not_unpacked_beyond_a_limit_or_when_damaged(imported, tmp_path, monkeypatch):
    packed = Path(shutil.make_archive(tmp_path / "m", "zip", results_folder(tmp_path, "2d")))
    monkeypatch.setattr(nnunet, "MOST_CHECKPOINT_BYTES", 1000)
    with pytest.raises(InputError, match=r"checkpoint_final\.pth is larger than 1,000 bytes"):
        imported(packed)
    packed.write_bytes(packed.read_bytes()[:-30])
    with pytest.raises(InputError, match="not a zip file, or is damaged"):
        imported(packed)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_in_a_checkpoint_or_the_plans_is_run(imported, tmp_path, monkeypatch):
    mark = tmp_path / "ran"
    (tmp_path / "planted.py").write_text(f"open({str(mark)!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    pickled = results_folder(tmp_path / "a", change=lambda *its: its[2].update(log=Touches(mark)))
    with pytest.raises(InputError, match=r"asks for _?io\.open"):
        imported(pickled)
    for number, key in enumerate(("network_class_name", "norm_op", "nonlin", "dropout_op")):
        with pytest.raises(InputError, match=r"'planted\.Net', which contourd cannot run"):
            imported(results_folder(tmp_path / str(number), change=setting(key, "planted.Net")))
    assert not mark.exists()


def setting(key, value):
    """Wherever the plans or the dataset have that key, or else among the network's settings."""

    def change(plans, dataset, _):
        settings = plans["configurations"]["3d_fullres"]
        places = plans, dataset, settings, settings["architecture"]
        next((each for each in places if key in each), places[3]["arch_kwargs"])[key] = value

    return change


def in_settings(**values):
    return lambda plans, *_: plans["configurations"]["3d_fullres"].update(values)


def in_weights(key, value):
    return lambda *its: its[2]["network_weights"].update({key: value})


REFUSED = {
    "a cascade on '3d_lowres'": in_settings(previous_stage="3d_lowres"),
    "inherits from itself": in_settings(inherits_from="3d_fullres"),
    "takes CT and PET": setting("channel_names", {"0": "CT", "1": "PET"}),
    "takes T2": lambda plans, dataset, _: (
        dataset.update(channel_names={"0": "T2"}),
        in_settings(normalization_schemes=["ZScoreNormalization"])(plans),
    ),
    "normalisation is 'Mine'": setting("normalization_schemes", ["Mine"]),
    "preprocessor is 'Mine'": setting("preprocessor_name", "Mine"),
    "reader is 'Tiff3DIO'": setting("image_reader_writer", "Tiff3DIO"),
    "resampling is 'mine'": setting("resampling_fn_data", "mine"),
    "setting 'nonlin_first'": setting("nonlin_first", True),
    "do not divide the patch": setting("patch_size", [15, 16, 20]),
    "patch has over": setting("patch_size", [1024] * 3),
    "not as nnU-Net writes": setting("labels", 3),
    "lack 'labels'": lambda _, dataset, __: dataset.pop("labels"),
    "Eye_L has a label that": setting("labels", {"background": 0, "a": 1, "b": 2, "eye_l": 9}),
    "nnUNetTrainer built a network.*running_mean": in_weights("a.running_mean", torch.ones(4)),
    "not finite": in_weights("decoder.seg_layers.1.bias", torch.full([4], torch.nan)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_run_is_refused_by_name(imported, tmp_path, message):
    with pytest.raises(InputError, match=message):
        imported(results_folder(tmp_path, change=REFUSED[message]))
