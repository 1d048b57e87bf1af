import numpy as np
import pytest

from pipelines.imaging.geometry import upright
from pipelines.imaging.scores import compare


def ball(radius_mm, spacing):
    z, y, x = np.meshgrid(*(np.arange(-30, 30, mm) for mm in spacing[::-1]), indexing="ij")
    return upright(x**2 + y**2 + z**2 < radius_mm**2, spacing, (0, 0, 0))


def box(*ranges):
    array = np.zeros((12, 30, 40), bool)
    array[ranges] = True
    return upright(array, (0.5, 1, 3), (0, 0, 0))


def test_a_mask_agrees_with_itself():
    same = compare(ball(9, (1, 1, 3)), ball(9, (1, 1, 3)))
    assert same.dice == 1
    assert same.jaccard == 1
    assert same.surface_dice == 1
    assert same.largest_distance_mm == 0


@pytest.mark.parametrize(("axis", "mm"), [(0, 6), (1, 2), (2, 1)])
def test_two_voxels_more_are_measured_in_that_axis_spacing(axis, mm):
    ranges = [slice(2, 8), slice(2, 20), slice(2, 30)]
    longer = [slice(r.start, r.stop + 2 * (n == axis)) for n, r in enumerate(ranges)]
    found, length = compare(box(*ranges), box(*longer)), ranges[axis].stop - 2
    assert found.largest_distance_mm == pytest.approx(mm)
    assert found.volume_difference_percent == pytest.approx(200 / length)
    assert found.jaccard == pytest.approx(length / (length + 2))


def test_concentric_balls_lie_their_radii_apart():
    spacing = (0.5, 0.8, 1.2)
    near, far = (compare(ball(20, spacing), ball(25, spacing), tolerance) for tolerance in (3, 6))
    assert (near.mean_distance_mm, near.hd95_mm) == pytest.approx((5, 5), abs=0.45)
    assert near.dice == pytest.approx(2 * 8000 / (8000 + 15_625), abs=0.005)
    assert near.surface_dice == 0
    assert far.surface_dice == 1


def test_a_far_speck_shows_in_the_largest_distance_but_not_in_hd95():
    solid = box(slice(2, 8), slice(2, 12), slice(2, 30))
    found = compare(solid, solid | box(4, 27, 10))
    assert found.hd95_mm == 0
    assert found.largest_distance_mm == 16


def test_the_added_path_is_the_outline_that_the_test_lacks():
    given = box(slice(2, 5), slice(2, 22), slice(2, 38))
    further_slice = box(slice(2, 6), slice(2, 22), slice(2, 38))
    assert compare(further_slice, given).added_path_mm == pytest.approx(2 * (20 + 18), rel=0.02)
    assert compare(given, further_slice).added_path_mm == 0
