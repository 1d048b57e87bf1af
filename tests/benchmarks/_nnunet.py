"""Small models trained on OpenKBP by nnU-Net's own commands, and its own predictor."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nnunetv2
import numpy as np
import SimpleITK as sitk
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

from tests.benchmarks._imports import KEPT
from tests.support import real_data

COMMANDS = Path(nnunetv2.__file__).parents[1] / "bin"
CASES, PATCH, WIDTHS = 24, [32, 40, 40], [8, 16, 32, 64]
# Mirroring in training mixes the sides up, so the plain model has both parotids as one label.
PLAIN = {"mandible": ["Bone_Mandible"], "brainstem": ["Brainstem"]} | {
    "parotids": ["Parotid_L", "Parotid_R"]
}
SIDED = {"mandible": ["Bone_Mandible"], "brainstem": ["Brainstem"]} | {
    "parotid_gland_right": ["Parotid_R"],
    "parotid_gland_left": ["Parotid_L"],
}
MODELS = {
    "plain": (1, PLAIN, "SimpleITKIO", "Brief"),
    "ras": (2, SIDED, "NibabelIOWithReorient", "BriefNoMirroring"),
}
os.environ.update(
    {f"nnUNet_{part}": str(KEPT / part) for part in ("raw", "preprocessed", "results")},
    nnUNet_extTrainer=str(Path(__file__).parent / "_trainers"),
    nnUNet_compile="f",
)


def command(name, *arguments):
    line = [sys.executable, COMMANDS / f"nnUNetv2_{name}", *map(str, arguments)]
    helpers = {"nnUNet_n_proc_DA": "0" if name == "train" else "1"}
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL, env=os.environ | helpers)


def trained(name):
    """Its results folder. The first call takes some minutes."""
    number, labels, reader, trainer = MODELS[name]
    dataset = f"Dataset{number:03}_{name}"
    folder = KEPT / "results" / dataset / f"{trainer}__nnUNetPlans__3d_fullres"
    if not (folder / "fold_all" / "checkpoint_final.pth").exists():
        write_cases(KEPT / "raw" / dataset, labels, reader)
        command("extract_fingerprint", "-d", number, "-np", 1)
        command("plan_experiment", "-d", number)
        shrink(KEPT / "preprocessed" / dataset / "nnUNetPlans.json")
        command("preprocess", "-d", number, "-c", "3d_fullres", "-np", 1)
        command("train", number, "3d_fullres", "all", "-tr", trainer, "-device", "cpu")
    return folder


def write_cases(folder, labels, reader):
    needed = [f"{name}.nii.gz" for names in labels.values() for name in names]
    patients = sorted(real_data("openkbp/train").iterdir())
    whole = [each for each in patients if all((each / file).exists() for file in needed)]
    for part in ("imagesTr", "labelsTr"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for patient in whole[:CASES]:
        ct = sitk.ReadImage(patient / "ct.nii.gz")
        values = np.zeros(ct.GetSize()[::-1], np.uint8)
        for value, names in enumerate(labels.values(), 1):
            for name in names:
                mask = sitk.ReadImage(patient / f"{name}.nii.gz")
                values[sitk.GetArrayViewFromImage(mask) > 0] = value
        (drawn := sitk.GetImageFromArray(values)).CopyInformation(ct)
        sitk.WriteImage(ct, folder / "imagesTr" / f"{patient.name}_0000.nii.gz")
        sitk.WriteImage(drawn, folder / "labelsTr" / f"{patient.name}.nii.gz")
    described = {
        "channel_names": {"0": "CT"},
        "labels": {name: value for value, name in enumerate(["background", *labels])},
        "numTraining": CASES,
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": reader,
    }
    (folder / "dataset.json").write_text(json.dumps(described))


def shrink(path):
    plans = json.loads(path.read_text())
    (settings := plans["configurations"]["3d_fullres"]).update(patch_size=PATCH, batch_size=2)
    settings["architecture"]["arch_kwargs"].update(
        n_stages=4,
        features_per_stage=WIDTHS,
        kernel_sizes=[[3, 3, 3]] * 4,
        strides=[[1, 1, 1]] + [[2, 2, 2]] * 3,
        n_conv_per_stage=[2] * 4,
        n_conv_per_stage_decoder=[2] * 3,
    )
    path.write_text(json.dumps(plans))


def own_predictor(folder, use_mirroring=True):
    predictor = nnUNetPredictor(
        use_mirroring=use_mirroring, device=torch.device("cpu"), allow_tqdm=False
    )
    folds = [each.name.removeprefix("fold_") for each in sorted(folder.glob("fold_*"))]
    predictor.initialize_from_trained_model_folder(str(folder), folds)
    return predictor


def own_labels(predictor, ct):
    """From file to file, by the reader that the plans name, so that it does its own turning."""
    with TemporaryDirectory() as scratch:
        sitk.WriteImage(ct, given := f"{scratch}/ct.nii.gz")
        image, facts = predictor.plans_manager.image_reader_writer_class().read_images([given])
        predictor.predict_single_npy_array(image, facts, None, f"{scratch}/labels")
        return sitk.GetArrayFromImage(sitk.ReadImage(f"{scratch}/labels.nii.gz"))
