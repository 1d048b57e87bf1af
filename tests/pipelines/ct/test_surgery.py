"""Signs of surgery, in a generated neck whose glands are known."""

import numpy as np
import pytest
import SimpleITK as sitk

from pipelines.ct.settings import PAROTIDS
from pipelines.ct.surgery import signs_of_surgery
from pipelines.imaging.geometry import upright
from tests.support.patients.surgery import operated

LEFT, RIGHT = PAROTIDS


def neck(gland_hu=-25, pixel_mm=2, fat_hu=-110):
    """Muscle within fat, and on each side a gland with a vein through it."""
    z, y, x = np.mgrid[-45:45:3, -45:45:pixel_mm, -90:90:pixel_mm]
    gland = ((abs(x) - 55) / 16) ** 2 + (y / 20) ** 2 + (z / 27) ** 2 < 1
    hu = np.select([gland, abs(x) < 45], [gland_hu, 45], fat_hu).astype(np.float32)
    hu[gland & (np.hypot(abs(x) - 58, y) < 3.5)] += 80
    hu += np.random.default_rng(0).normal(0, 8, hu.shape)
    ct, *glands = (
        upright(each, (pixel_mm, pixel_mm, 3), (-90, -45, -45))
        for each in (hu, gland & (x > 0), gland & (x < 0))
    )
    return ct, dict(zip(PAROTIDS, glands, strict=True))


def signs_after(sides, fill_hu, scan=None, **how):
    ct, glands = scan or neck()
    for side in sides:
        ct = operated(ct, glands[side], fill_hu, np.random.default_rng(1), **how)
    return [each.text for each in signs_of_surgery(ct, glands)]


@pytest.mark.parametrize(("gland_hu", "pixel_mm"), [(-75, 4.5), (-25, 1.5), (45, 2), (90, 4.5)])
def test_fatty_dense_and_enhancing_glands_pass(gland_hu, pixel_mm):
    assert list(signs_of_surgery(*neck(gland_hu, pixel_mm))) == []


@pytest.mark.parametrize(("side", "fill_hu"), [(LEFT, -100), (RIGHT, 10), (RIGHT, 40)])
@pytest.mark.parametrize("superficial", [False, True])
def test_one_side_differs_from_the_other_however_rough_the_flap(side, fill_hu, superficial):
    found = signs_after([side], fill_hu, superficial=superficial, noise_hu=25, mottle_hu=8)
    assert "usually alike" in found[-1]
    assert all(side in sign for sign in found)


@pytest.mark.parametrize(
    ("fill_hu", "how", "evidence"),
    [
        (-100, {"mottle_hu": 10}, "like the fat"),
        (40, {}, "no vessels"),
        (50, {"superficial": True, "mottle_hu": 15}, "than its inner half"),
    ],
)
def test_surgery_on_both_sides_is_found_on_each(fill_hu, how, evidence):
    left, right = signs_after(PAROTIDS, fill_hu, **how)
    assert LEFT in left
    assert RIGHT in right
    assert evidence in left + right


def test_fat_is_the_patient_s_own():
    assert signs_after([], 0, neck(-80, fat_hu=-125)) == []
    assert signs_after([], 0, neck(-80, fat_hu=-102)) == []
    assert len(signs_after([], 0, neck(-80, fat_hu=-90))) == 2


def test_the_order_of_the_voxels_does_not_matter_and_one_gland_is_enough():
    ct, glands = neck()
    ct = operated(ct, glands[RIGHT], -105, np.random.default_rng(0), superficial=True)
    turned = {RIGHT: sitk.DICOMOrient(glands[RIGHT], "ARI")}
    (sign,) = signs_of_surgery(sitk.DICOMOrient(ct, "ARI"), turned)
    assert sign.text.startswith("The outer half of Parotid_R is -10")
