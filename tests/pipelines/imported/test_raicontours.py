import zipfile

import h5py
import pytest
import torch

from pipelines.contract import InputError
from pipelines.imported import load
from pipelines.imported.networks import rai
from pipelines.imported.readers.raicontours import VERSION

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
    assert network(torch.ones(1, 1, 8, 8, 8)).shape == (1, 20, 8, 8, 8)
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
