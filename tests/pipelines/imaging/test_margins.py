import numpy as np
import pytest
from scipy.spatial import KDTree

from pipelines.imaging.geometry import (
    cropped,
    index_to_patient,
    transform,
    upright,
    voxels,
    widened,
)
from pipelines.imaging.margins import combine


def blob(spacing, tilt=0.0):
    z, y, x = np.ogrid[:14, :37, :43]
    array = ((z - 7) / 4) ** 2 + ((y - 18) / 9) ** 2 + ((x - 15) / 12) ** 2 < 1
    array[3, 30, 40] = True
    image = upright(array, spacing, (5, -7, 100))
    image.SetDirection([1, 0, 0, 0, 1, np.sin(tilt), 0, 0, np.cos(tilt)])
    return image


def distances(inside, grid):
    points = transform(index_to_patient(grid), np.argwhere(inside | True)[:, ::-1])
    return KDTree(points[inside.ravel()]).query(points)[0].reshape(inside.shape)


@pytest.mark.parametrize("margin", [3, 9, -3])
@pytest.mark.parametrize(
    ("spacing", "tilt"), [((1, 1, 3), 0), ((0.5, 1.5, 1), 0), ((1, 1, 3), 0.4)]
)
def test_a_margin_is_a_distance_in_the_patient(spacing, tilt, margin):
    grid = blob(spacing, tilt)
    made = voxels(widened(combine(grid, [cropped(grid)], margin), grid))
    inside = voxels(grid) if margin > 0 else ~voxels(grid)
    away, reached = distances(inside, grid), made if margin > 0 else ~made
    assert reached[away <= abs(margin)].all()
    assert not reached[away > abs(margin) + 0.01].any()


@pytest.mark.parametrize(("margin", "slices"), [(1, 1), (2, 3), (3.5, 3), (4, 5)])
def test_across_slices_it_goes_to_the_nearest_one(margin, slices):
    grid = upright(np.pad(np.ones((1, 3, 3), bool), 6), (1, 1, 2.5), (0, 0, 0))
    assert combine(grid, [cropped(grid)], margin).GetDepth() == slices


def test_a_body_does_not_shrink_from_the_ends_of_the_scan():
    grid = upright(np.pad(np.ones((5, 9, 9), bool), [(0, 0), (3, 3), (3, 3)]), (1, 1, 1), (0, 0, 0))
    assert combine(grid, [cropped(grid)], -2).GetSize() == (5, 5, 5)
