import numpy as np
import pytest
from matplotlib.path import Path
from scipy import ndimage

from agent.dicom.polygons import fill, trace
from agent.dicom.write.smoothing import smooth_outlines


def drawn(*rows):
    return np.array([[mark == "#" for mark in row] for row in rows])


def island_in_a_hole():
    plane = np.zeros((14, 17), bool)
    plane[1:13, 1:15] = True
    plane[3:11, 2:10] = plane[5:7, 12:14] = False
    plane[5:9, 4:8] = True
    plane[6, 5] = False
    return plane


def ellipse(radius, seed=0):
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:130, :130] - 64 - rng.random((2, 1, 1))
    turned = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi))
    return np.hypot(turned.real, turned.imag / 0.75) < radius


def random_planes(count):
    """From noise to rounded blobs, sparse to nearly full. Most reach the image's edge."""
    rng = np.random.default_rng(26)
    for _ in range(count):
        noise = rng.random(rng.integers(1, 36, 2))
        noise = ndimage.gaussian_filter(noise, rng.choice([0, 0.7, 1.5, 4], 2))
        yield noise >= np.quantile(noise, rng.uniform(0.05, 0.95))


PLANES = [
    drawn("#"),
    drawn("#.", ".#"),
    drawn("###", "#.#", "###"),
    drawn(".#.", "#.#", ".#."),
    drawn("####", "#.##", "##.#", "####"),
    drawn("#####", "#...#", "#.#.#", "#...#", "#####"),
    drawn("###", "#.#", "###", "#.#", "###"),
    np.ones((1, 40), bool),
    np.ones((30, 40), bool),
    np.eye(9, dtype=bool),
    np.indices((8, 8)).sum(0) % 2 == 0,
    island_in_a_hole(),
    *random_planes(300),
]


def as_written(ring):
    """Through four decimals of a millimetre, on an oblique plane of small, oblong pixels."""
    axes = np.linalg.qr(np.random.default_rng(1).random((3, 3))).Q[:2] * [[0.1], [0.17]]
    origin = np.array([-249.51171875, 103.333333, 1200.7])
    return ((origin + ring @ axes).round(4) - origin) @ np.linalg.pinv(axes)


def by_matplotlib(ring, shape):
    centres = np.argwhere(np.ones(shape))[:, ::-1]
    return Path(ring).contains_points(centres).reshape(shape)


def steps_of(ring):
    return (np.roll(ring, -1, 0) - ring) @ [1, 1j]


def area_of(rings):
    return sum(((ring @ [1, -1j]) * steps_of(ring)).imag.sum() / 2 for ring in rings)


def turns_of(ring):
    steps = steps_of(ring)
    return np.abs(np.angle(np.roll(steps, -1) / steps)).sum() / (2 * np.pi)


@pytest.fixture(scope="module", params=[False, True], ids=["nested", "keyholes"])
def written(request):
    outlines = smooth_outlines(PLANES, request.param)
    return [(p, list(map(as_written, rings))) for p, rings in zip(PLANES, outlines, strict=True)]


def test_our_reader_finds_the_same_pixels(written):
    for plane, rings in written:
        assert np.array_equal(fill(rings, plane.shape), plane)


def test_another_reader_finds_the_same_pixels(written):
    for plane, rings in written:
        found = np.logical_xor.reduce([by_matplotlib(ring, plane.shape) for ring in rings])
        assert np.array_equal(found, plane)


def test_no_outline_touches_a_centre(written):
    for plane, rings in written:
        starts, steps = np.concatenate(rings) @ [1, 1j], np.concatenate([*map(steps_of, rings)])
        centres = np.argwhere(plane) @ [[1j], [1]] - starts
        along = (centres / steps).real.clip(0, 1)
        assert np.abs(centres - along * steps).min() > 0.015


def test_outlines_keep_the_area_of_their_pixels(written):
    errors = np.array([area_of(rings) / plane.sum() - 1 for plane, rings in written])
    assert np.abs(errors).max() < 0.03
    assert abs(errors.mean()) < 0.002


def test_even_one_pixel_gets_four_points(written):
    assert min(len(ring) for _, rings in written for ring in rings) == 4


def test_outlines_cross_neither_themselves_nor_each_other():
    for rings in smooth_outlines(PLANES):
        starts, steps = np.concatenate(rings) @ [1, 1j], np.concatenate([*map(steps_of, rings)])
        sides = [((ends[:, None] - starts) / steps).imag for ends in (starts, starts + steps)]
        straddles = sides[0] * sides[1] < -1e-12
        assert not (straddles & straddles.T).any()


def test_keyholes_need_no_hole_rule():
    for plane, rings in zip(PLANES, smooth_outlines(PLANES, keyholes=True), strict=True):
        assert np.array_equal(np.any([fill([ring], plane.shape) for ring in rings], 0), plane)


@pytest.mark.parametrize(("keyholes", "count"), [(False, 5), (True, 2)])
def test_holes_are_nested_or_joined(keyholes, count):
    assert len(smooth_outlines([island_in_a_hole()], keyholes)[0]) == count


def test_an_empty_plane_has_no_outline():
    empty = drawn("..")
    assert smooth_outlines([empty]) == [[]]
    assert list(map(len, smooth_outlines([empty, drawn("#"), empty], keyholes=True))) == [0, 1, 0]


@pytest.mark.parametrize("radius", [4, 12, 30])
@pytest.mark.parametrize("is_hole", [False, True])
def test_an_ellipse_is_no_staircase(radius, is_hole):
    planes = [ellipse(radius, seed) ^ is_hole for seed in range(9)]
    rings = [each[-1] for each in smooth_outlines(planes)]
    assert np.median([turns_of(ring) for ring in rings]) < 1.3


@pytest.mark.parametrize("radius", [2, 4, 12, 60])
def test_an_ellipse_keeps_its_area(radius):
    plane = ellipse(radius)
    assert area_of(smooth_outlines([plane])[0]) == pytest.approx(plane.sum(), rel=0.002)


@pytest.mark.parametrize("radius", [12, 60])
def test_an_ellipse_needs_fewer_points_than_its_staircase(radius):
    planes = [ellipse(radius, seed) for seed in range(9)]
    smooth = sum(len(ring) for (ring,) in smooth_outlines(planes))
    assert smooth < sum(len(trace(plane)[0]) for plane in planes)
