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


def head_in_thin_slices(*openings):
    """Slices of 1 mm, so that the coarse grid passes over most of them. A sinus lies in all."""
    hu = np.repeat(np.where(HEAD & ~rod(0, -45, 20), 40, -1000)[:1], 60, 0)
    for slices, passage in openings:
        hu[slices, passage[0]] = -1000
    ct = upright(hu.astype(np.float32), (1.5, 1.5, 1), (0, 0, 0))
    return voxels(widened(body_of(ct), ct))


@pytest.mark.parametrize("slices", [slice(30, 31), slice(30, 33), slice(27, 36), slice(18, 40)])
def test_a_sinus_is_inside_in_the_slices_that_show_it_open_to_the_air(slices):
    nostril = block((-5, 5), (-90, -45))
    assert head_in_thin_slices((slices, nostril))[:, rod(0, 0, 70)[0]].all()


def test_a_dark_streak_from_a_filling_cuts_no_slit_into_the_outline():
    streak = block((-90, 90), (-12, -3))
    assert (head_in_thin_slices((slice(30, 32), streak)) == HEAD[0]).all()


def test_the_air_between_chin_and_chest_stays_outside():
    under_chin = block((-90, 90), (-90, -20))
    assert not head_in_thin_slices((slice(15, 45), under_chin))[15:45, under_chin[0]].any()


def test_a_mask_s_mesh_on_the_skin_is_not_made_a_layer_of_the_body():
    hu = np.where(HEAD, 40, -1000)
    hu[::3, rod(0, 0, 82.5)[0]] = 40
    ct = upright(hu.astype(np.float32), SPACING, (0, 0, 0))
    assert (voxels(widened(body_of(ct), ct))[1::3] == HEAD[0]).all()
