import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from pipelines.imported.networks import layers, rai
from pipelines.imported.networks.unet import UNet
from pipelines.imported.recipe import UNetPlan
from tests.support.networks.plain import plain_rai


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a small volume is computed as a large one is, and on several threads."""
    monkeypatch.setattr(layers, "LEAST_VOXELS", 1)
    monkeypatch.setattr(layers, "BLOCK_PLANE_VOXELS", 60)
    monkeypatch.setattr(layers, "CHUNK_VALUES", 2000)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.manual_seed(0)
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


def error_of(ours, theirs):
    assert ours.shape == theirs.shape
    return float((ours - theirs).abs().max() / theirs.abs().max())


def some_box(random, shape):
    return tuple(slice(*sorted(random.choice(n + 1, 2, replace=False).tolist())) for n in shape)


@pytest.mark.parametrize("kernel", [(3, 3, 3), (1, 3, 3), (3, 1, 5), (1, 1, 1)])
@pytest.mark.parametrize("seed", range(6))
def test_any_box_of_a_convolution_is_torchs(kernel, seed):
    random = np.random.default_rng(seed)
    shape, widths = random.integers(1, 26, 3).tolist(), random.integers(1, 12, 2).tolist()
    parts = [torch.randn(1, width, *shape) for width in widths]
    layer, box = nn.Conv3d(sum(widths), 9, kernel, padding="same"), some_box(random, shape)
    ours = layers.convolve(parts, layer.weight, layer.bias, box)
    assert error_of(ours, layer(torch.cat(parts, 1))[..., *box]) < 1e-3


@pytest.mark.parametrize("kernel", [(3, 3, 3), (1, 3, 3), (11, 11, 1)])
@pytest.mark.parametrize("shape", [(24, 32, 9), (17, 12, 20), (20, 4, 6)])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_convolution_may_take_the_place_of_its_input(kernel, shape, threads):
    torch.set_num_threads(threads)
    parts = [torch.randn(1, 8, *shape), torch.randn(1, 3, *shape)]
    layer = nn.Conv3d(11, 8, kernel, padding="same")
    theirs = layer(torch.cat(parts, 1))
    ours = layers.convolve(parts, layer.weight, layer.bias, overwrite=True)
    assert ours.data_ptr() == parts[0].data_ptr()
    assert error_of(ours, theirs) < 1e-3


def test_the_norm_is_an_instance_norm_however_far_the_mean_is_from_zero():
    norm = nn.GroupNorm(5, 5)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    features = 300 + torch.randn(1, 5, 11, 12, 13) + torch.arange(11)[:, None, None]
    theirs = functional.instance_norm(features.double(), None, None, *norm.double().parameters())
    ours = layers.normalised(features, norm.float(), 0.1)
    assert error_of(ours, functional.leaky_relu(theirs, 0.1)) < 1e-4


def test_block_means_and_enlargements_are_torchs():
    features, layer = torch.randn(1, 4, 5, 6, 9), nn.ConvTranspose3d(4, 3, (1, 2, 3), (1, 2, 3))
    means = layers.block_means(features, (1, 2, 3))
    assert error_of(means, functional.avg_pool3d(features, (1, 2, 3))) < 1e-6
    assert error_of(layers.enlarged(features, layer), layer(features)) < 1e-6


def unet(residual):
    plan = UNetPlan(
        residual=residual,
        widths=(8, 12, 12),
        kernels=((3, 3, 3),) * 3,
        strides=((1, 1, 1), (1, 2, 2), (2, 2, 2)),
        depths=(2, 2, 1),
        decoder_depths=(1, 2),
        bias=True,
        eps=1e-5,
        slope=0.01,
        folds=("0",),
    )
    return UNet(plan, 3)


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-3), (torch.bfloat16, 0.06)])
def test_a_unet_in_blocks_is_the_unet_in_one_piece(monkeypatch, residual, dtype, error):
    """A GPU computes it in one piece."""
    network, patch = unet(residual), torch.randn(1, 1, 12, 16, 20)
    given = patch.clone()
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        ours = network(given)
    monkeypatch.setattr(layers, "LEAST_VOXELS", 10**9)
    assert ours.dtype == dtype
    assert error_of(ours, network(patch)) < error
    assert torch.equal(given, patch)


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    network = rai.Network()
    for weight in (each for each in network.parameters() if each.ndim > 1):
        nn.init.kaiming_normal_(weight)  # so that the coarse levels bear on the answer
    return network


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("least_voxels", [500, 10**9])
def test_any_box_of_raicontours_is_that_of_the_whole_cube(monkeypatch, network, seed, least_voxels):
    monkeypatch.setattr(layers, "LEAST_VOXELS", least_voxels)
    shape = np.roll((8, 16, 32), seed).tolist()
    image, prior = torch.rand(1, 1, *shape), torch.zeros(1, 20, *shape)
    channels = {n: prior[0, n].uniform_() for n in range(19, 19 - 3 * seed, -1)}
    box = some_box(np.random.default_rng(seed), shape)
    theirs = plain_rai(network, image, prior)[..., *box]
    assert error_of(network(image, channels, box), theirs) < 1e-3


@pytest.mark.parametrize(("is_on", "error"), [(False, 1e-3), (True, 0.03)])
def test_raicontours_first_stage_in_either_precision(monkeypatch, network, is_on, error):
    monkeypatch.setattr(layers, "LEAST_VOXELS", 500)
    image = torch.rand(1, 1, 8, 8, 16)
    with torch.autocast("cpu", torch.bfloat16, enabled=is_on):
        ours = network(image)
    assert error_of(ours, plain_rai(network, image)) < error


@pytest.mark.parametrize("channels", [(), (2, 17)])
def test_a_box_of_raicontours_later_stages_in_bfloat16(monkeypatch, network, channels):
    monkeypatch.setattr(layers, "LEAST_VOXELS", 500)
    image, prior = torch.rand(1, 1, 8, 8, 16), torch.zeros(1, 20, 8, 8, 16)
    given, box = {n: prior[0, n].uniform_() for n in channels}, np.s_[1:8, 0:7, 3:16]
    with torch.autocast("cpu", torch.bfloat16):
        ours = network(image, given, box)
    assert error_of(ours, plain_rai(network, image, prior)[..., *box]) < 0.03


def test_on_another_device_nothing_is_made_on_the_processor():
    """torch's meta device, like a GPU, refuses to mix its tensors with the processor's."""
    with torch.device("meta"):
        networks, image = (unet(residual=True), rai.Network()), torch.ones(1, 1, 16, 16, 16)
    assert networks[0](image).is_meta
    assert networks[1](image, {3: image[0, 0]}, (slice(2, 9),) * 3).is_meta
