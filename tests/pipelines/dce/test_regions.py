"""What is drawn in a box, on hard generated studies and on two real ones."""

from dataclasses import replace

import numpy as np
import pytest

from agent.demo.dce import dce_study
from pipelines.dce.shapes import with_core
from pipelines.dce.study import typical_frame
from tests.support.patients.tumours import Known, liver, prostate

pytestmark = pytest.mark.slow


def test_a_mixed_tumour_beside_a_gland_does_not_hang_on_its_box():
    known = Known(dce_study(1, hard=["mixed", "glands"]))
    overlaps = [known.overlap(*box) for box in ([3], [15], [10, (0, 6, -6)])]
    assert min(overlaps) > max(0.85, max(overlaps) - 0.03)
    assert known.overlap(32, (0, 22, 22)) > 0.85  # in a corner of a very large box
    assert known.search(3, (0, 4, 40)).tumours == []  # the other side's gland


@pytest.mark.parametrize("rim", ["rim", "open rim"])
def test_a_rim_gets_its_core(rim):
    assert Known(dce_study(1, hard=[rim])).overlap() > 0.82


def test_a_hollow_is_filled_unless_it_is_air_and_a_dent_is_left():
    z, y, x = np.indices((21, 21, 21)) - 10
    radius, mm = np.sqrt(x**2 + y**2 + z**2), np.ones(3)
    cup, saucer = ((radius > 7) & (radius < 10) & (x < depth) for depth in (6, -3))
    assert with_core(cup, mm, radius < 99)[radius < 4].all()
    assert np.array_equal(with_core(cup, mm, radius > 7), cup)
    assert with_core(cup[9:11], mm, radius[9:11] < 99)[radius[9:11] < 3].all()  # a thin scan
    assert not with_core(saucer, mm, radius < 99)[radius < 3].any()


def test_fine_voxels_are_searched_coarsely_and_drawn_in_place():
    known = Known(dce_study(2, 20, 200, size=(220, 220, 10)))
    assert known.search().view.steps.tolist() == [1, 2, 2]
    assert known.overlap() > 0.9


def test_a_throat_that_moves_alone_is_followed():
    known, spreads = Known(dce_study(0, hard=["breathing"])), []
    for still in (True, False):
        view = replace(known.study, still=still).view(known.box(), known.box())
        spreads.append(np.abs(np.diff(view.patch.curves[view.patch.box][:, 15:])).mean())
    assert 3 < view.motion_mm < 8
    assert spreads[1] < 0.8 * spreads[0]


def test_a_throat_at_rest_is_left_alone():
    known = Known(dce_study(2, hard=["glands"]))
    assert replace(known.study, still=False).view(known.box(), known.box()).motion_mm == 0


def test_contours_are_not_put_on_a_frame_that_caught_a_swallow():
    signals = np.random.default_rng(0).normal(size=(9, 4, 30, 30))
    off = np.abs(np.arange(9) - 4.2)
    assert typical_frame(signals, off) == 4
    signals[4, :, 10:20] += 3
    assert typical_frame(signals, off) == 5


def test_of_few_frames_contours_are_not_put_on_one_before_the_contrast():
    signals = np.array([1, 1, 1, 3, 2.5]).reshape(-1, 1, 1, 1)
    assert typical_frame(signals, np.abs(np.array([-130, -70, -10, 50, 110]) - 90)) == 4


def test_a_real_tumour_beside_a_kidney_in_a_breathing_liver():
    known = Known(liver(), still=False)
    assert min(known.overlap(margin) for margin in (3, 7, 15)) > 0.55


def test_a_real_lesion_that_is_like_its_gland_is_not_smeared_over_its_box():
    known = Known(prostate())
    assert [known.search(margin).tumours for margin in (3, 7, 15)] == [[]] * 3
