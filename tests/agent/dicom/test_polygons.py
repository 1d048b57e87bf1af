import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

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


@given(planes)
def test_filling_undoes_tracing(plane):
    assert np.array_equal(fill(trace(plane), plane.shape), plane)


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
