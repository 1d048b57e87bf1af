"""The quick ways of a fit, against the plain ones."""

import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from pipelines.imaging.fields import Volume
from pipelines.registration.bspline import Spline, Table
from pipelines.registration.reading import Reader


def oblique(shape):
    affine = np.eye(4)
    affine[:3] = np.c_[Rotation.from_rotvec([0.3, 0.2, 1]).as_matrix() * [1, 2, 3], [40, -9, 70]]
    values = np.random.default_rng(0).random((2, *shape), np.float32)
    return Volume(torch.from_numpy(values), affine)


@pytest.mark.parametrize("shape", [(5, 6, 7), (1, 6, 7), (5, 1, 1)])
def test_a_reader_gives_a_volumes_values_and_slopes_within_it_and_beyond(shape):
    volume = oblique(shape)
    indices = np.random.default_rng(1).uniform(-2, volume.size + 1, (500, 3))
    points = volume.tensor(indices @ volume.affine[:3, :3].T + volume.affine[:3, 3])
    (ours, covered), theirs = Reader(volume).at(points.requires_grad_().T), volume.at(points)
    assert torch.allclose(ours, theirs, atol=1e-4)
    assert torch.equal(covered.bool(), volume.covers(points))
    slopes = (torch.autograd.grad(each.square().sum(), points)[0] for each in (ours, theirs))
    assert torch.allclose(*slopes, atol=1e-3)


def test_bending_is_the_mean_squared_second_difference():
    spline = Spline(oblique((5, 6, 7)), 4)
    knots = spline.bases[0].new_tensor(np.random.default_rng(0).random(spline.zeros(3).shape))
    knots.requires_grad_()
    terms = [knots.diff(dim=a).diff(dim=b).square().mean() for a in (1, 2, 3) for b in (1, 2, 3)]
    ours, theirs = spline.bending(knots), sum(terms) / 4**4
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-4)
    assert torch.allclose(*(torch.autograd.grad(e, knots)[0] for e in (ours, theirs)), atol=1e-8)


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("shape", [(150, 3, 4), (3, 150, 4), (3, 4, 150), (1, 1, 1)])
def test_a_blur_in_blocks_is_a_gaussian_whose_edges_do_not_darken(shape, steps):
    volume = oblique(shape)
    values, sigmas = volume.values.numpy(), (0, 2 / 3, 2 / 2, 2 / 1)
    total, weight = (
        ndimage.gaussian_filter(each, sigmas, mode="constant") for each in (values, values**0)
    )
    expected = (total / weight)[:, ::steps, ::steps, ::steps]
    assert np.allclose(volume.blurred(2, steps).values, expected, atol=1e-3)


def test_a_table_gives_each_channel_where_the_columns_rows_and_slices_cross():
    values = oblique((5, 6, 7)).values
    x, y, z = torch.tensor([0, 6]), torch.tensor([1, 2, 5]), torch.tensor([4])
    expected = values[:, z][:, :, y][..., x].flatten(1)
    assert torch.equal(Table(values[:1], values[1:]).at([x, y, z]), expected)
