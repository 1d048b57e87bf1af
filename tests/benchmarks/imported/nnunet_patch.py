"""One patch of a real CT through an nnU-Net of the usual size, beside nnU-Net's own network."""

import numpy as np
import torch

from pipelines.imaging.device import best_device
from pipelines.imported import load
from pipelines.imported.grids import View
from pipelines.imported.subject import Turned
from pipelines.quality.head import Head
from tests.benchmarks import beside
from tests.benchmarks._imports import imported, own_precision, real_planning_ct, timed
from tests.benchmarks._nnunet import own_predictor
from tests.benchmarks.imported._seeded import PATCH, seeded_model

REPEATS = 3

if __name__ == "__main__":
    folder, head = seeded_model(), Head(real_planning_ct(), np.zeros(3), {})
    predictor, peer = load(imported(folder)), own_predictor(folder).network.eval()
    view = View(Turned(head, predictor.recipe.axes, False), predictor.recipe, best_device())
    middle = tuple(
        slice((n - side) // 2, (n + side) // 2) for n, side in zip(view.shape, PATCH, strict=True)
    )
    patch, seconds = view.tile(middle), []
    predictor.networks.to(patch.device)
    with torch.no_grad():
        for _ in range(REPEATS):
            ours, our_time = timed(lambda: predictor.answer(patch).cpu())
            theirs, their_time = timed(lambda: peer(patch[None].cpu())[0])
            seconds.append((our_time, their_time))
    alike = (ours.argmax(0) == theirs.argmax(0)).float().mean()
    error = (ours - theirs).abs().max()
    said = f"{alike:.3%} of the labels are alike. The logits differ by up to {error:.1g}."
    our_time, their_time = np.median(seconds, 0)
    beside(
        f"A patch in {own_precision()}", our_time, "nnU-Net's network in float32", their_time, said
    )
