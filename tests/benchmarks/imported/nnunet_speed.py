"""An nnU-Net of the usual size on a real planning CT, beside nnU-Net's own predictor.

It has the spacing and labels of TotalSegmentator's head_glands_cavities, and seeded weights. The
peer's patches are counted by its own code, and three are timed. Its resampling is not counted.
"""

import numpy as np
import torch
from nnunetv2.preprocessing.resampling.default_resampling import compute_new_shape

from pipelines import progress
from pipelines.imported import draw, load
from pipelines.imported.subject import Subject
from tests.benchmarks import beside, peak_gb
from tests.benchmarks._imports import head_in, imported, own_precision, real_planning_ct, timed
from tests.benchmarks._nnunet import own_predictor
from tests.benchmarks.imported._seeded import PATCH, SPACING, seeded_model

if __name__ == "__main__":
    folder = seeded_model()
    model, head, tiles = imported(folder), head_in(real_planning_ct()), []
    load(model)
    progress.listeners.append(tiles.append)
    _, seconds = timed(lambda: draw(model, Subject(head)))
    memory, peer = peak_gb(), own_predictor(folder, use_mirroring=False)
    shape = compute_new_shape(head.ct.GetSize()[::-1], head.ct.GetSpacing()[::-1], SPACING)
    count = len(peer._internal_get_sliding_window_slicers(shape))
    patch = torch.randn(1, *PATCH)
    each = np.median(
        [timed(lambda: peer.predict_sliding_window_return_logits(patch))[1] for _ in "123"]
    )
    said = f"{len(tiles)} patches against {count}; {memory:.1f} GB at the peak."
    theirs = "Its own predictor in float32 without mirroring, scaled"
    beside(f"nnU-Net in {own_precision()}", seconds, theirs, each * count, said)
    print(f"  With its default, 8 mirror images of each patch: {8 * each * count:.0f} s, scaled.")
