import numpy as np
import pytest

from pipelines.imaging.body import body_of
from pipelines.imaging.geometry import upright, volume_cm3, voxels, widened

SPACING = (1.5, 1.5, 3)
Z, Y, X = np.ogrid[0:120:3, -150:150:1.5, -165:165:1.5]


def rod(x, y, radius):
    return (np.hypot(X - x, Y - y) < radius) & (Z >= 0)


def block(x, y, z=(0, 120)):
    return (x[0] <= X) & (x[1] > X) & (y[0] <= Y) & (y[1] > Y) & (z[0] <= Z) & (z[1] > Z)


HEAD, ARM = rod(0, 0, 80), rod(130, 0, 27)
NOSE = block((-9, 9), (-108, -70), (72, 108))
MOUTH = block((-21, 21), (-90, -20), (30, 48)) & HEAD
AIRWAY = rod(0, -15, 10)
PATIENT = HEAD | ARM | NOSE
EQUIPMENT = {
    "a thick board that it sinks onto": (block((-160, 160), (75, 96)), 120),
    "a mask down to the couch": (
        rod(0, 0, 86) & ~rod(0, 0, 83) | block((-160, 160), (85, 88)),
        100,
    ),
    "a board with a core of its own": (block((-160, 160), (75, 120)), 120),
    "a hollow couch": (block((-160, 160), (78, 148)) & ~block((-154, 154), (84, 142)), 200),
    "a clamp": (block((-150, -100), (40, 90), (20, 80)), 40),
    "a block of plastic along the couch": (block((-150, -100), (40, 90)), 60),
    "a bite block": (block((-9, 9), (-125, -60), (33, 45)), 400),
}


def outline_with(equipment, value, turns=0):
    hu = np.random.default_rng(0).normal(-1000, 10, HEAD.shape)
    hu[PATIENT], hu[rod(130, 0, 6)] = hu[PATIENT] + 1045, -100
    hu[MOUTH | AIRWAY], hu[equipment] = -1000, value
    ct = upright(np.rot90(hu, turns, (1, 2)).astype(np.float32), SPACING, (0, 0, 0))
    return np.rot90(voxels(widened(body_of(ct), ct)), -turns, (1, 2))


@pytest.mark.parametrize(("turns", "name"), list(enumerate(EQUIPMENT)))
def test_the_outline_has_the_patient_and_none_of_the_equipment(turns, name):
    equipment, value = EQUIPMENT[name]
    body, patient = outline_with(equipment, value, turns), PATIENT & ~equipment
    assert body[AIRWAY | (MOUTH & rod(0, 0, 72))].all()
    assert min(body[part & patient].mean() for part in (HEAD, ARM, NOSE)) > 0.97
    assert not body[equipment & ~rod(0, 0, 92) & ~PATIENT].any()
    assert np.count_nonzero(body & ~PATIENT) < 0.005 * np.count_nonzero(PATIENT)


@pytest.mark.parametrize("turns", range(4))
def test_a_board_is_left_out_on_whichever_side_the_patient_lies(turns):
    board = block((-160, 160), (75, 96))
    assert not outline_with(board, 120, turns)[board].any()


def test_a_lung_behind_a_thin_chest_wall_is_inside():
    assert outline_with(rod(0, 25, 48), -850)[HEAD & (Y > 0)].mean() > 0.98


@pytest.mark.parametrize("padding", [-1000, -3024, None])
@pytest.mark.parametrize("radius", [100, 130])
def test_a_lung_that_the_field_of_view_cuts_open_is_inside_and_foam_is_not(padding, radius):
    trunk, foam = block((-165, 165), (-80, 60)), block((-60, 60), (60, 85))
    lungs = (rod(-90, -10, 58) | rod(90, -10, 58)) & trunk
    hu = np.where(trunk, np.where(lungs, -820, 20), np.where(foam, -850, -1000))
    hu = hu + np.random.default_rng(0).normal(0, 25, hu.shape).round()
    seen = rod(0, 0, radius) if padding else block((-radius, radius), (-150, 150))
    hu[~seen], columns = padding or 0, seen.any((0, 1)) | bool(padding)
    ct = upright(hu[..., columns].astype(np.float32), SPACING, (0, 0, 0))
    body = voxels(widened(body_of(ct), ct))
    for part, least in ((lungs, 0.95), (trunk, 0.95)):
        assert body[(part & seen)[..., columns]].mean() > least
    assert body[foam[..., columns]].mean() < 0.05


def test_a_scan_of_air_has_no_body():
    assert not volume_cm3(body_of(upright(np.full((4, 9, 9), -1000.0), SPACING, (0, 0, 0))))
