"""What the node's work is measured against."""

import torch
from torch import nn

from pipelines.tubarial.network import MultiResUNet, ResPath
from pipelines.tubarial.settings import PAPER
from tests.benchmarks import median_seconds


class UnfusedPath(nn.Module):
    def __init__(self, path: ResPath):
        super().__init__()
        self.path = path

    def forward(self, features):
        for repeat in range(self.path.repeats):
            wide = self.path.wide(features)
            summed = wide + self.path.narrow(wide if repeat else features)
            features = self.path.norms[0](summed.relu())
        return features


def published_seconds(ct):
    """Every slice and both sides, in float32, with gradients on. Three are timed, and scaled."""
    network = MultiResUNet(PAPER).to(memory_format=torch.contiguous_format)
    network.paths = nn.ModuleList(map(UnfusedPath, network.paths))
    network.down[0].register_forward_pre_hook(
        lambda _, given: given[0].clone(memory_format=torch.contiguous_format)
    )
    plane = torch.rand(1, 1, ct.GetHeight(), ct.GetWidth())
    network(plane)
    return median_seconds(lambda: network(plane)) * 2 * ct.GetDepth()
