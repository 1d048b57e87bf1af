import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from skimage.measure import grid_points_in_poly

from agent.dicom.polygons import fill, trace

planes = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=14), fill=st.nothing()).filter(
    np.any
)


def island_in_a_hole():
    plane = np.zeros((14, 17), bool)
    plane[1:13, 1:15] = True
    plane[3:11, 2:10] = plane[5:7, 12:14] = False
    plane[5:9, 4:8] = True
    plane[6, 5] = False
    return plane


@given(planes, st.booleans())
def test_filling_undoes_tracing(plane, keyholes):
    assert np.array_equal(fill(trace(plane, keyholes), plane.shape), plane)


@given(planes, st.booleans())
def test_another_rasteriser_finds_the_same_pixels(plane, keyholes):
    found = np.zeros_like(plane)
    for ring in trace(plane, keyholes):
        found ^= grid_points_in_poly(plane.shape, ring[:, ::-1])
    assert np.array_equal(found, plane)


@given(planes)
def test_keyholes_need_no_hole_rule(plane):
    union = np.any([fill([ring], plane.shape) for ring in trace(plane, keyholes=True)], 0)
    assert np.array_equal(union, plane)


@given(planes)
def test_even_one_voxel_gets_four_points(plane):
    assert min(map(len, trace(plane))) >= 4


@pytest.mark.parametrize(("keyholes", "count"), [(False, 5), (True, 2)])
def test_holes_are_nested_or_joined(keyholes, count):
    assert len(trace(island_in_a_hole(), keyholes)) == count


def test_winding_is_ignored():
    plane = island_in_a_hole()
    rings = [ring[:: (-1) ** n] for n, ring in enumerate(trace(plane))]
    assert np.array_equal(fill(rings, plane.shape), plane)


def test_points_on_a_straight_edge_are_dropped():
    assert len(trace(np.ones((200, 300), bool))[0]) == 8


@pytest.mark.parametrize(
    ("second", "area"),
    [(lambda r: r + 0.6, 1), (lambda r: r[::5], 1), (lambda r: (r - 25) * 0.9 + 25, 0.19)],
    ids=["shifted", "with fewer points", "the inside of a thin wall"],
)
def test_a_second_try_at_an_outline_does_not_cancel_it(second, area):
    turns = np.linspace(0, 2 * np.pi, 80, endpoint=False)
    ring = 25 + 20 * np.column_stack([np.cos(turns), np.sin(turns)])
    assert fill([second(ring), ring], (50, 50)).sum() == pytest.approx(area * 400 * np.pi, rel=0.05)
