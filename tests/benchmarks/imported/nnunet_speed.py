"""An nnU-Net of the usual size on a real planning CT, beside nnU-Net's own predictor.

It has the spacing and labels of TotalSegmentator's head_glands_cavities, and seeded weights. The
peer's patches are counted by its own code, and three are timed. Its resampling is not counted.
"""

import json
from pathlib import Path

import numpy as np
import torch
from nnunetv2.preprocessing.resampling.default_resampling import compute_new_shape
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from pipelines import progress
from pipelines.imported import draw, load
from tests.benchmarks import beside, peak_gb
from tests.benchmarks._imports import SCRATCH, head_in, imported, real_planning_ct, timed
from tests.benchmarks._nnunet import own_predictor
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


def usual_model(folder):
    plans, dataset = described("3d_fullres")
    plans["configurations"]["3d_fullres"].update(USUAL, spacing=SPACING, patch_size=PATCH)
    dataset["labels"] = {name: value for value, name in enumerate(LABELS)}
    torch.manual_seed(0)
    settings = (manager := PlansManager(plans)).get_configuration("3d_fullres")
    network = nnUNetTrainer.build_network_architecture(manager, settings, 1, len(LABELS))
    checkpoint = {
        "network_weights": network.state_dict(),
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": "3d_fullres"},
        "inference_allowed_mirroring_axes": (0, 1, 2),
    }
    (folder / "fold_0").mkdir(parents=True)
    torch.save(checkpoint, folder / "fold_0" / "checkpoint_final.pth")
    for name, content in (("plans", plans), ("dataset", dataset)):
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


if __name__ == "__main__":
    folder = usual_model(Path(SCRATCH.name, "usual"))
    model, head, tiles = imported(folder), head_in(real_planning_ct()), []
    load(model)
    progress.listeners.append(tiles.append)
    _, seconds = timed(lambda: draw(model, head.ct, head.midpoint, head.landmarks))
    memory, peer = peak_gb(), own_predictor(folder, use_mirroring=False)
    shape = compute_new_shape(head.ct.GetSize()[::-1], head.ct.GetSpacing()[::-1], SPACING)
    count = len(peer._internal_get_sliding_window_slicers(shape))
    patch = torch.randn(1, *PATCH)
    each = np.median(
        [timed(lambda: peer.predict_sliding_window_return_logits(patch))[1] for _ in "123"]
    )
    said = f"{len(tiles)} patches against {count}; {memory:.1f} GB at the peak."
    beside("nnU-Net", seconds, "Its own predictor without mirroring, scaled", each * count, said)
    print(f"  With its default, 8 mirror images of each patch: {8 * each * count:.0f} s, scaled.")
