"""The published network on the slab alone, beside every slice run as published."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from pipelines.models import ModelDestination
from pipelines.tubarial.predict import Slicer
from pipelines.tubarial.published import import_published
from tests.benchmarks import median_seconds
from tests.benchmarks._jobs import planning_ct
from tests.benchmarks._peers import published_seconds
from tests.support.networks.checkpoints import seeded_state

if __name__ == "__main__":
    ct = planning_ct()
    with TemporaryDirectory() as folder:
        torch.save(seeded_state(), checkpoint := Path(folder, "seeded.pt"))
        slicer = Slicer.load(
            import_published(checkpoint, ModelDestination(Path(folder), "seeded", "", ""))
        )
    ours = median_seconds(lambda: slicer.glands(ct, np.zeros(3)), 1)
    theirs = published_seconds(ct)
    print(
        f"The slab: {ours:.0f} s. Every slice: {theirs:.0f} s. 1/{theirs / ours:.1f} of the time."
    )
