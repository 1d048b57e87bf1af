"""Turn the paper's published checkpoint into a model. Nothing in the file is executed."""

from __future__ import annotations

import math
import re
from pathlib import Path

import torch

from pipelines.contract import InputError
from pipelines.learning.loop import save_weights
from pipelines.models import Model, ModelDestination, checksum, write_card
from pipelines.tubarial import TUBARIALS
from pipelines.tubarial.network import MultiResUNet
from pipelines.tubarial.settings import PAPER

DATA = "30 real CTs of prostate patients, with tubarial glands drawn from their PSMA PET"
CREDIT = "Organogenesis (github.com/samplecm/Organogenesis; GPL-3.0, research use only)"
LIMITS = (
    "Research use only. A clinician must review every contour.",
    "The glands cannot be seen on CT. Its authors report a Dice of 0.64 on their own patients.",
    "It was imported, and has not been scored on this site's patients.",
)
MOST_BYTES = 500_000_000
# Published as sigmoid(logit + 0.5958) > 0.4571. This threshold on sigmoid(logit) is the same cut.
THRESHOLD = 1 / (1 + (1 / 0.4571 - 1) * math.exp(0.5958))
UNUSED = ("running_mean", "running_var", "num_batches_tracked")
BLOCK_PARTS = {
    **{f"conv{n + 1}": f"chain.{n}.0" for n in range(3)},
    **{f"batchNorm{n + 1}": f"chain.{n}.1" for n in range(3)},
    "skipConv": "shortcut.0",
    "batchNormSkip": "shortcut.1",
    "batchNormCat": "joined",
    "batchNormFinal": "last",
}
PATH_PARTS = {"Conv3": "wide", "Conv1": "narrow", "batchNorm": "norms.0"}
LAYERS = {
    **{
        f"multiRes{n + 1}.{published}": f"down.{n}.{own}" if n < 5 else f"up.{n - 5}.{own}"
        for n in range(9)
        for published, own in BLOCK_PARTS.items()
    },
    **{f"resPath{n + 1}_{k}": f"paths.{n}.{v}" for n in range(4) for k, v in PATH_PARTS.items()},
    **{f"upTrans{n + 1}": f"enlarge.{n}" for n in range(4)},
    "out": "head",
}


def import_published(path: Path, plan: ModelDestination) -> Model:
    save_weights(read_checkpoint(path), plan)
    settings = PAPER.model_copy(update={"threshold": THRESHOLD})
    return write_card(
        plan,
        kind="tubarial",
        structures=TUBARIALS,
        preprocessing={"settings": settings.model_dump(mode="json")},
        training={"imported_sha256": checksum(path)},
        scores={},
        limits=LIMITS,
    )


def read_checkpoint(path: Path) -> MultiResUNet:
    wrong = f"{path.name} is not the published tubarial checkpoint"
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{wrong}: it is larger than {MOST_BYTES:,} bytes.")
    try:
        stored = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # torch has no common error for a file that it turns down
        raise InputError(
            f"{wrong}: it is cut off, or holds more than tensors. Download the raw file again."
        ) from error
    if not isinstance(stored, dict) or not all(map(torch.is_tensor, stored.values())):
        raise InputError(f"{wrong}: it is not a PyTorch state dict.")
    network = MultiResUNet(PAPER)
    wanted, weights = network.state_dict(), {}
    for key, tensor in stored.items():
        layer, _, part = re.sub(r"^module\.", "", str(key)).rpartition(".")
        if part not in UNUSED:
            own_key = f"{LAYERS.get(layer)}.{part}"
            if own_key not in wanted or wanted[own_key].shape != tensor.shape:
                raise InputError(
                    f"{wrong}: {key} of shape {list(tensor.shape)} does not fit the network."
                )
            weights[own_key] = tensor
    if len(weights) < len(wanted):
        raise InputError(f"{wrong}: {len(wanted) - len(weights)} tensors are missing.")
    network.load_state_dict(weights)
    return network
