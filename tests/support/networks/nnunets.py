"""Tiny nnU-Net results folders with seeded weights, and what nnU-Net itself made of them.

tools/record_nnunet.py writes the record: its networks' tensors, and its predictor's labels.
"""

import copy
import json
import math
from pathlib import Path
from zlib import crc32

import numpy as np
import torch
from scipy import ndimage

from pipelines.imaging.geometry import upright

RECORD = Path(__file__).with_name("nnunets.npz")
UNET = "dynamic_network_architectures.architectures.unet"
RESAMPLING = {
    f"resampling_fn_{of}{key}": value
    for of, order in (("data", 3), ("seg", 1), ("probabilities", 1))
    for key, value in {
        "": "resample_data_or_seg_to_shape",
        "_kwargs": {"is_seg": of == "seg", "order": order, "order_z": 0, "force_separate_z": None},
    }.items()
}
COMMON = RESAMPLING | {
    "preprocessor_name": "DefaultPreprocessor",
    "normalization_schemes": ["CTNormalization"],
    "use_mask_for_norm": [False],
}
SIZES = {
    "n_stages": 3,
    "features_per_stage": [4, 6, 6],
    "conv_op": "torch.nn.modules.conv.Conv3d",
    "kernel_sizes": [[1, 3, 3], [3, 3, 3], [3, 3, 3]],
    "strides": [[1, 1, 1], [1, 2, 2], [2, 2, 2]],
    "n_conv_per_stage_decoder": [2, 1],
    "conv_bias": True,
    "norm_op": "torch.nn.modules.instancenorm.InstanceNorm3d",
    "norm_op_kwargs": {"eps": 1e-5, "affine": True},
    "dropout_op": None,
    "dropout_op_kwargs": None,
    "nonlin": "torch.nn.LeakyReLU",
    "nonlin_kwargs": {"inplace": True},
}


def architecture(name, **sizes):
    imports = ["conv_op", "norm_op", "dropout_op", "nonlin"]
    named = {"network_class_name": f"{UNET}.{name}", "_kw_requires_import": imports}
    return {"architecture": named | {"arch_kwargs": SIZES | sizes}}


CONFIGURATIONS = {
    "3d_fullres": COMMON
    | {"spacing": [3.0, 1.4, 1.2], "patch_size": [16, 16, 20]}
    | architecture("PlainConvUNet", n_conv_per_stage=[2, 2, 1]),
    "3d_residual": {"inherits_from": "3d_fullres", "spacing": [1.5, 1.9, 1.3]}
    | {"normalization_schemes": ["ZScoreNormalization"]}
    | architecture("ResidualEncoderUNet", n_blocks_per_stage=[1, 2, 2]),
    "2d": COMMON  # in the keys of earlier releases
    | {"spacing": [0.9, 0.9], "patch_size": [32, 24], "UNet_class_name": "PlainConvUNet"}
    | {"UNet_base_num_features": 4, "unet_max_num_features": 6, "num_pool_per_axis": [2, 2]}
    | {"n_conv_per_stage_encoder": [2, 1, 2], "n_conv_per_stage_decoder": [1, 2]}
    | {"pool_op_kernel_sizes": [[1, 1], [2, 2], [2, 2]], "conv_kernel_sizes": [[3, 3]] * 3},
}
LABELS = {"labels": {"background": 0, "eye_right": 1, "eye_left": "2", "thing": 3, "ignore": 4}}
REGIONS = {"labels": {"background": 0, "whole": [1, 2], "core": 2}, "regions_class_order": [1, 2]}
KINDS = {  # trainer, mirrored axes, folds, reader, order of axes, labels
    "3d_fullres": ("nnUNetTrainer", (0, 2), "01", "SimpleITKIO", [0, 1, 2], LABELS),
    "3d_residual": (
        "nnUNetTrainerNoMirroring",
        None,
        ["all"],
        "NibabelIOWithReorient",
        [1, 2, 0],
        REGIONS,
    ),
    "2d": ("nnUNetTrainer", (1,), "0", "NibabelIO", [0, 1, 2], LABELS),
}


def scan():
    """Blobs, in thick slices, with a border of zeros that nnU-Net crops."""
    hu = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 3000, (12, 34, 30)), (1, 2, 2))
    return upright(np.pad(hu, ((0, 0), (2, 1), (0, 3))).astype("f"), (1.1, 1.1, 3.6), (-9, 5, 20))


def described(kind):
    *_, reader, order, labels = KINDS[kind]
    facts = {"mean": 20, "std": 150, "percentile_00_5": -300, "percentile_99_5": 350}
    plans = {
        "dataset_name": "Dataset007_Toy",
        "image_reader_writer": reader,
        "transpose_forward": order,
        "transpose_backward": np.argsort(order).tolist(),
        "label_manager": "LabelManager",
        "foreground_intensity_properties_per_channel": {"0": facts},
        "configurations": CONFIGURATIONS,
    }
    return copy.deepcopy((plans, {"channel_names": {"0": "CT"}, "file_ending": ".nii.gz"} | labels))


def seeded(layout, fold):
    """nnU-Net lists most tensors under several names. `layout` has each one's first, and shape."""
    weights = {}
    for name, (first, shape) in layout.items():
        values = np.random.default_rng(crc32(f"{fold}{first}".encode())).standard_normal(shape)
        is_gain = len(shape) == 1 and name.endswith("weight")
        values = values / math.sqrt(math.prod(shape[1:])) if shape[1:] else is_gain + values / 10
        if "seg_layers" in name:  # so that no label wins everywhere
            values = values - values.mean(1, keepdims=True) if shape[1:] else 0 * values
        weights[name] = weights.get(first, torch.tensor(values).float())
    return weights


def results_folder(root, kind="3d_fullres", change=None, layout=None):
    """`change` is given the plans, the dataset and each checkpoint before they are written."""
    trainer, mirrored, folds, *_ = KINDS[kind]
    folder = root / "Dataset007_Toy" / f"{trainer}__nnUNetPlans__{kind}"
    layout = layout or json.loads(str(np.load(RECORD)[f"{kind} layout"]))
    for fold in folds:
        plans, dataset = described(kind)
        checkpoint = {
            "network_weights": seeded(layout, fold),
            "logging": {"mean_fg_dice": [np.float32(0.5)], "dice_per_class": [np.ones(2)]},
            "_best_ema": np.float64(0.5),
            "init_args": {"configuration": kind, "device": torch.device("cuda")},
            "trainer_name": trainer,
            "inference_allowed_mirroring_axes": mirrored,
        }
        if change:
            change(plans, dataset, checkpoint)
        (folder / f"fold_{fold}").mkdir(parents=True)
        torch.save(checkpoint, folder / f"fold_{fold}" / "checkpoint_final.pth")
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(dataset))
    return folder
