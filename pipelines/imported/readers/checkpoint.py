"""nnU-Net's checkpoints are pickles. Only their tensors and plain data are read."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from pipelines.contract import InputError

NUMPY = re.compile(r"numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))")
REPEATED = re.compile(r"^decoder\.encoder\.|\.all_modules\.")
LAYER_NAMES = {
    r"^(module\.|_orig_mod\.)+": "",
    r"^encoder\.stem\.convs\.": "stem.",
    r"^encoder\.stages\.(\d+)\.(0\.convs|blocks)\.": r"down.\1.",
    r"^decoder\.stages\.(\d+)\.convs\.": r"up.\1.",
    r"^decoder\.transpconvs\.": "enlarge.",
}


class Unread:
    """It takes the place of the numpy values in the training log, which nothing here needs."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_checkpoint(path: Path, name: str) -> dict[str, Any]:
    damaged = f"Its {name} is cut off, or is not a checkpoint of nnU-Net v2"
    try:
        with zipfile.ZipFile(path) as packed:
            if any(each.compress_type != zipfile.ZIP_STORED for each in packed.infolist()):
                raise InputError(f"Its {name} is not as torch wrote it: it was packed again.")
        named = get_unsafe_globals_in_checkpoint(path)
        if strange := sorted(each for each in named if not NUMPY.fullmatch(each)):
            raise InputError(f"Its {name} asks for {strange[0]}. Only tensors and data are read.")
        with safe_globals([(Unread, each) for each in named]):
            stored = torch.load(path, "cpu", weights_only=True, mmap=True)
    except InputError:
        raise
    except Exception as error:  # torch has no common error for a file that it turns down
        raise InputError(f"{damaged}.") from error
    weights = stored.get("network_weights") if isinstance(stored, dict) else None
    if not isinstance(weights, dict) or not all(map(torch.is_tensor, weights.values())):
        raise InputError(f"{damaged}: it has no network_weights.")
    return dict(stored)


def renamed(weights: Mapping[str, Tensor], levels: int) -> dict[str, Tensor]:
    """Under the names of `UNet`'s layers, without repeats or what serves only in training."""
    kept = {}
    for key, tensor in weights.items():
        for pattern, name in LAYER_NAMES.items():
            key = re.sub(pattern, name, key)
        key = key.replace(f"decoder.seg_layers.{levels - 2}.", "head.")
        if not REPEATED.search(key) and not key.startswith("decoder.seg_layers."):
            kept[key] = tensor
    return kept
