import os

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from pipelines.contract import InputError
from pipelines.imaging.geometry import upright
from pipelines.models import ModelDestination
from pipelines.tubarial.network import channels_of
from pipelines.tubarial.predict import Slicer
from pipelines.tubarial.published import import_published, read_checkpoint
from pipelines.tubarial.settings import PAPER
from pipelines.tubarial.slab import Slab
from tests.support.networks.checkpoints import layout, seeded_state


@pytest.fixture(scope="module")
def slicer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    torch.save(seeded_state(), folder / "model.pt")
    return Slicer.load(import_published(folder / "model.pt", ModelDestination(folder, "p", "", "")))


def test_the_logits_are_the_original_networks(slicer):
    image = torch.from_numpy(np.random.default_rng(0).random((1, 1, 64, 64))).float()
    with torch.inference_mode():
        logits = slicer.network.cpu()(image)[0, 0, ::8, ::8].numpy()
    assert np.abs(logits - layout()["expected_logits_every_8th_pixel"]).max() < 1e-3


def test_the_threshold_is_the_published_cut(slicer):
    logit = torch.tensor(slicer.settings.threshold).logit()
    assert (logit + 0.5958).sigmoid().item() == pytest.approx(0.4571, abs=1e-6)


@pytest.mark.parametrize("stored", ["LPS", "RPI", "RAS", "ALS"])
@pytest.mark.parametrize("name", ["Glnd_Tubarial_L", "Glnd_Tubarial_R"])
def test_it_is_shown_whole_supine_slices_padded_with_air(stored, name):
    hu = np.random.default_rng(0).uniform(-1500, 1500, (60, 30, 37)).astype(np.float32)
    ct = sitk.DICOMOrient(upright(hu, (4, 4, 3), (-72, -60, -90)), stored)
    slab = Slab.cut(ct, name, np.zeros(3), PAPER)
    assert len(slab) == 31  # from 30 mm below the parotids' middle to 60 mm above
    shown = channels_of(slab.scan.at(slab.points(0, slab.pixels()))[None], None, PAPER)[0, 0]
    plane = np.maximum(hu[20, :, ::-1] if name.endswith("L") else hu[20], -1000) + 1000
    assert shown.numpy() == pytest.approx(np.pad(plane / plane.max(), [(0, 2), (0, 11)]), abs=1e-4)
    restored = slab.restore(shown[None]).values[0, 0].numpy()
    assert np.corrcoef(restored.ravel(), np.maximum(hu[20], -1000).ravel())[0, 1] > 0.999


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    torch.save({"out.bias": Trap(tmp_path / "ran")}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="holds more than tensors"):
        read_checkpoint(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([1, 2], "not a PyTorch state dict"),
        ({"out.bias": torch.zeros(2)}, r"out.bias of shape \[2\] does not fit"),
        ({"fc.weight": torch.zeros(1)}, "fc.weight"),
        ({"out.bias": torch.zeros(1)}, "tensors are missing"),
    ],
)
def test_another_networks_checkpoint_is_refused(tmp_path, content, cause):
    torch.save(content, tmp_path / "model.pt")
    with pytest.raises(InputError, match=cause):
        read_checkpoint(tmp_path / "model.pt")
