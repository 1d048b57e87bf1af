"""A modelled organ, which a network has drawn 2 mm too wide."""

import numpy as np
import pytest
from scipy import ndimage

from pipelines.ct.edges import trimmed
from pipelines.ct.network import Networks
from pipelines.ct.predict import Predictor
from pipelines.ct.settings import Settings
from pipelines.imaging.geometry import on_grid, upright, voxels, widened
from pipelines.imaging.scores import dice
from pipelines.imaging.softened import Softened

Z, Y, X = np.mgrid[-30:31:3, -30:31, -30:31]
RADIUS = np.sqrt(X**2 + Y**2 + (Z / 1.5) ** 2)
ORGAN, DRAWN = RADIUS < 14, RADIUS < 16
FAT, MUSCLE, BRAIN, FLUID = -105, 50, 32, 6


def scan(hu, noise=8, pixel_mm=1):
    hu = hu + np.random.default_rng(0).normal(0, noise, ORGAN.shape)
    return upright(hu.astype(np.float32), (pixel_mm, pixel_mm, 3), (0, 0, 0))


CASES = [("Parotid_L", 30, FAT), ("Parotid_R", -40, FAT), ("Brainstem", BRAIN, FLUID)]


@pytest.mark.parametrize(("name", "inside", "around"), CASES)
def test_the_edge_moves_in_to_where_the_scan_shows_it(name, inside, around):
    found = trimmed(name, DRAWN, scan(np.where(ORGAN, inside, around)))
    assert dice(found, ORGAN) > dice(DRAWN, ORGAN) + 0.1
    assert found[ORGAN].mean() > 0.98


@pytest.mark.parametrize(("name", "inside", "around"), CASES)
def test_an_edge_that_was_right_stays(name, inside, around):
    assert dice(trimmed(name, ORGAN, scan(np.where(ORGAN, inside, around))), ORGAN) > 0.99


@pytest.mark.parametrize(("level", "mottle"), [(-100, 0), (-85, 0), (-70, 25), (-40, 35)])
@pytest.mark.parametrize("around", [FAT, MUSCLE])
def test_a_fatty_gland_stays_whole(level, mottle, around):
    lobules = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=X.shape), (0.5, 2, 2))
    gland = np.maximum(level + mottle * lobules / lobules.std(), FAT)
    assert trimmed("Parotid_L", ORGAN, scan(np.where(ORGAN, gland, around)))[ORGAN].mean() > 0.98


def test_fat_within_a_gland_makes_no_hole():
    hu = np.where((np.hypot(X, Y) < 4) | ~ORGAN, FAT, 20)
    found = trimmed("Parotid_L", DRAWN, scan(hu))
    assert found[abs(Z[:, 0, 0]) < 18, 30, 30].all()


@pytest.mark.parametrize("band", [abs(Y) < 5, Y < -3, Z == 0], ids=["across", "front", "slice"])
def test_a_dark_band_from_the_skull_base_takes_little_of_the_brainstem(band):
    hu = BRAIN - 25 * ndimage.gaussian_filter(band * 1.0, (0, 2, 2))
    found = trimmed("Brainstem", ORGAN, scan(hu))
    assert found[ORGAN].mean() > 0.98
    assert found[RADIUS < 11].all()


def test_noise_takes_nothing():
    assert trimmed("Brainstem", ORGAN, scan(BRAIN, noise=30))[ORGAN].mean() > 0.995


@pytest.mark.parametrize("name", ["Parotid_L", "Brainstem"])
@pytest.mark.parametrize("mask", [RADIUS < 0, RADIUS < 2], ids=["empty", "speck"])
def test_an_organ_with_no_core_is_left_alone(name, mask):
    assert np.array_equal(trimmed(name, mask, scan(np.where(RADIUS < 1, 30, FAT))), mask)


@pytest.mark.parametrize(("name", "pixel_mm"), [("Parotid_L", 2.7), ("Bone_Mandible", 1)])
def test_coarse_scans_and_other_organs_are_left_alone(name, pixel_mm):
    ct = scan(np.where(ORGAN, 30, FAT), pixel_mm=pixel_mm)
    assert np.array_equal(trimmed(name, DRAWN, ct), DRAWN)


def test_the_head_model_s_drawing_is_trimmed():
    settings = Settings()
    ct = scan(np.where(ORGAN, BRAIN, FLUID))
    chances = on_grid((0.5 + (16 - RADIUS) / 6).clip(0, 1).astype(np.float32), ct)
    predictor = Predictor(Networks(settings, 1), settings, ["Brainstem"])
    mask = predictor.draw("Brainstem", chances, Softened(ct, settings.blur_mm))
    assert dice(voxels(widened(mask, ct)), ORGAN) > dice(DRAWN, ORGAN) + 0.1
