"""Models for the toy pipeline that takes several."""

import numpy as np
from safetensors.numpy import save_file

from agent.archive.models.store import ModelStore
from pipelines.models import WEIGHTS, ModelDestination, write_card


def toy_model(folder, *structures):
    folder.mkdir()
    save_file({"weight": np.zeros(1)}, folder / WEIGHTS)
    facts = {"preprocessing": {}, "training": {}, "scores": {}, "limits": ()}
    return write_card(
        ModelDestination(folder, folder.name, "", ""), kind="toys", structures=structures, **facts
    )


def activate(site, name, *structures):
    """Without probation. Returns the stored model."""
    shelf = ModelStore(site.config.data_dir)
    shelf.activate(toy_model(site.path.parent / name, *structures))
    return shelf.named(name)
