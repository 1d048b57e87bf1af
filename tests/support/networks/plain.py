"""The imported networks as torch's own layers compute them, with no shortcut."""

import torch
from torch.nn import functional

from pipelines.imported.networks.rai import WIDTHS


def plain_rai(network, image, prior=None):
    def conv(name, features):
        return network.get_submodule(f"{name}_convolution")(features)

    features, skips = conv("image_initial", image), []
    if prior is not None:
        features += conv("masks_initial", prior)
    for level in range(len(WIDTHS)):
        if level:
            skips.append(features)
            features = conv(f"encode_{level}_0", functional.max_pool3d(features, 2))
        features = conv(f"encode_{level}_1", features.relu_()).relu_()
    for level, skip in enumerate(reversed(skips)):
        enlarged = network.get_submodule(f"decode_{level}_conv_transpose")(features)
        features = torch.cat([skip, enlarged[..., :-1, :-1, :-1].relu()], 1)
        for step in range(2):
            features = conv(f"decode_{level}_{step}", features).relu_()
    return conv("structures", features).float().sigmoid_()
