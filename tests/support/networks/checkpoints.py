"""A stand-in for the published tubarial checkpoint: its layout, filled with seeded noise."""

import json
import zlib

import numpy as np
import torch

from tests.support import real_data


def layout():
    return json.loads((real_data("organogenesis") / "layout.json").read_text())


def noise_for(name, shape):
    if name.endswith("num_batches_tracked"):
        return torch.tensor(0)
    noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape)
    if len(shape) == 4:
        return torch.from_numpy(noise / np.sqrt(np.prod(shape[1:]))).float()
    return torch.from_numpy(name.endswith(("weight", "running_var")) + 0.1 * noise).float()


def seeded_state():
    return {name: noise_for(name, shape) for name, shape in layout()["tensors"].items()}
