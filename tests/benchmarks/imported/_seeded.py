"""nnU-Nets of real sizes, built by nnU-Net's own code, with seeded weights."""

import json
from pathlib import Path
from tempfile import mkdtemp

import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from tests.benchmarks._imports import SCRATCH
from tests.support.networks.nnunets import architecture, described

SPACING, PATCH = [1.0, 0.75, 0.75], [96, 128, 128]
PAIRS = "eye eye_lens optic_nerve parotid_gland submandibular_gland nasal_cavity auditory_canal"
LABELS = [
    *("background", "nasopharynx", "oropharynx", "hypopharynx", "soft_palate", "hard_palate"),
    *(f"{stem}_{side}" for stem in PAIRS.split() for side in ("left", "right")),
]
USUAL = architecture(
    "PlainConvUNet",
    n_stages=6,
    features_per_stage=[32, 64, 128, 256, 320, 320],
    kernel_sizes=[[3, 3, 3]] * 6,
    strides=[[1, 1, 1], *[[2, 2, 2]] * 4, [1, 2, 2]],
    n_conv_per_stage=[2] * 6,
    n_conv_per_stage_decoder=[2] * 5,
)
LARGE = architecture(
    "ResidualEncoderUNet",
    n_stages=6,
    features_per_stage=[32, 64, 128, 256, 320, 320],
    kernel_sizes=[[3, 3, 3]] * 6,
    strides=[[1, 1, 1], *[[2, 2, 2]] * 5],
    n_blocks_per_stage=[1, 3, 4, 6, 6, 6],
    n_conv_per_stage_decoder=[1] * 5,
)


def seeded_model(network=USUAL, spacing=SPACING, patch=PATCH, labels=LABELS):
    """Its results folder. By default it is like TotalSegmentator's head_glands_cavities."""
    folder = Path(mkdtemp(dir=SCRATCH.name))
    plans, dataset = described("3d_fullres")
    plans["configurations"]["3d_fullres"].update(network, spacing=spacing, patch_size=patch)
    dataset["labels"] = {name: value for value, name in enumerate(labels)}
    torch.manual_seed(0)
    settings = (manager := PlansManager(plans)).get_configuration("3d_fullres")
    built = nnUNetTrainer.build_network_architecture(manager, settings, 1, len(labels))
    checkpoint = {
        "network_weights": built.state_dict(),
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": "3d_fullres"},
        "inference_allowed_mirroring_axes": (0, 1, 2),
    }
    (folder / "fold_0").mkdir(parents=True)
    torch.save(checkpoint, folder / "fold_0" / "checkpoint_final.pth")
    for name, content in (("plans", plans), ("dataset", dataset)):
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
