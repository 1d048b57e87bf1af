"""Spare a test the seconds that a CT network takes for an input that it has seen before."""

import hashlib

import torch

from pipelines.ct.network import UNet

OUTPUTS = {}
MOST_OUTPUTS = 24
forward = UNet.forward


def remembered_forward(network, hu):
    """Takes the place of `UNet.forward`. Weights and input must be the same to the last bit."""
    if not torch.is_inference_mode_enabled():
        return forward(network, hu)
    digest = hashlib.sha256(str(hu.shape).encode())
    for tensor in (hu, *network.state_dict().values()):
        digest.update(tensor.cpu().contiguous().numpy())
    key = digest.digest()
    OUTPUTS[key] = OUTPUTS.pop(key) if key in OUTPUTS else forward(network, hu)
    if len(OUTPUTS) > MOST_OUTPUTS:
        del OUTPUTS[next(iter(OUTPUTS))]
    return OUTPUTS[key].clone()
