import zipfile

import h5py
import numpy as np
import pytest
import torch

from pipelines.contract import InputError
from pipelines.imaging.device import best_device
from pipelines.imaging.geometry import upright
from pipelines.imported import load, rai
from pipelines.imported.grids import View
from pipelines.imported.readers.raicontours import RECIPE, VERSION
from pipelines.imported.recipe import Organ

FIRST = "image_initial_convolution/image_initial_convolution/kernel:0"


def wheel(path, change=None, version=VERSION):
    """Its weights are 0, but for one in the first kernel. Its Python file leaves a mark if run."""
    with torch.device("meta"):
        tensors = rai.Network().state_dict()
    with h5py.File(weights := path.with_suffix(".h5"), "w") as file:
        for key, tensor in tensors.items():
            layer, part = key.split(".")
            shape = tensor.permute(2, 3, 4, 1, 0).shape if part == "weight" else tensor.shape
            file.create_dataset(f"{layer}/{layer}/{part.replace('weight', 'kernel')}:0", shape, "f")
        file[FIRST][0, 1, 2, 0, 5] = 1
        if change:
            del file[FIRST]
            change(file)
    with zipfile.ZipFile(path, "w") as packed:
        packed.writestr("raicontours/__init__.py", f"open({str(path.parent / 'ran')!r}, 'w')")
        packed.write(weights, "raicontours/model.h5")
        packed.writestr(f"raicontours-{version}.dist-info/METADATA", "")
    return path


def test_the_wheel_is_read_as_data(imported, tmp_path):
    model = imported(wheel(tmp_path / "a.whl"))
    (network,) = load(model).networks
    assert model.card.structures[9:11] == ("Glnd_Submand_L", "Glnd_Submand_R")
    assert network.image_initial_convolution.weight.nonzero().tolist() == [[5, 0, 0, 1, 2]]
    assert network(torch.ones(1, 1, 8, 8, 8), torch.ones(1, 20, 8, 8, 8)).shape == (1, 20, 8, 8, 8)
    assert not (tmp_path / "ran").exists()


REFUSED = {
    "link in its place": lambda file: file.__setitem__(FIRST, h5py.ExternalLink("other.h5", "/")),
    "not stored plainly": lambda file: file.create_dataset(
        FIRST, (3, 3, 3, 1, 32), "f", external="other"
    ),
    r"has the shape \(3, 3\)": lambda file: file.create_dataset(FIRST, (3, 3), "f"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_weights_that_lie_elsewhere_or_do_not_fit_are_refused(imported, tmp_path, message):
    with pytest.raises(InputError, match=message):
        imported(wheel(tmp_path / "a.whl", REFUSED[message]))


def test_another_version_is_refused(imported, tmp_path):
    with pytest.raises(InputError, match=f"only the wheel of version {VERSION}"):
        imported(wheel(tmp_path / "a.whl", version="0.4"))


def test_each_stage_gets_the_last_ones_answer_and_looks_only_where_that_has_something():
    hu, cubes = np.zeros((22, 130, 131), np.float32), []
    hu[4:10, 8:24, 100:120] = 1000
    recipe = RECIPE.model_copy(
        update={"patch": (16,) * 3, "organs": (Organ(name="a", labels=[0]),)}
    )

    def ask(image, prior=1):
        cubes.append(image)
        return (image > 0.38) * torch.as_tensor(prior).float()

    view = View(upright(hu, (1, 1, 2.5), (0, 0, 0)), recipe, best_device())
    found, drawn = rai.in_stages(view, np.ones(hu.shape, bool), recipe, ask), np.zeros(hu.shape)
    drawn[found.box] = found.values[0].cpu()
    assert np.array_equal(drawn[::-1] > 0.5, hu > 0)
    assert len(cubes) < 40
