"""On a real planning CT at half its resolution. Each second scan of its patient is modelled."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from pipelines.contract import Code, Outcome, Scan, Structure
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import volume_cm3
from pipelines.propagate.onto_ct import replan
from pipelines.propagate.onto_t2 import propose
from pipelines.propagate.warp_structures import follow
from pipelines.quality import outcome_of
from pipelines.registration.deformable import Warp
from pipelines.registration.folds import folded_points, folds_in
from pipelines.registration.record import record_of
from pipelines.registration.soundness import CT_TO_CT, folded
from tests.support.patients import replans
from tests.support.patients.replans import PAROTIDS, dice_of, drawn_on, later_visit, middle_of
from tests.support.patients.scans import toy_image

MIDDLE = (247, -293, -138)
GLANDS = {name: ((x, 0, 0), (14, 19, 28)) for name, x in zip(PAROTIDS, (60, -60), strict=True)}


@pytest.fixture(scope="module")
def first():
    ct = sitk.BinShrink(replans.planning_ct()[120:370, 90:400, :70], [2, 2, 1])
    return ct, replans.blobs(ct, MIDDLE, GLANDS | {"GTVp": replans.TARGETS["GTVp"]})


def test_contours_follow_a_patient_who_lies_otherwise_and_is_thinner(first):
    change = replace(replans.CHANGES["all at once"], voxel_mm=(2.2, 2.2, 2.5))
    later, truth, _ = later_visit(*first, change)
    result = replan(later, drawn_on(*first), middle_of(truth), shows_head=None)
    assert min(dice_of(result, truth).values()) > 0.93
    assert [each.code for each in result.findings if each.outcome is Outcome.HELD] == [Code.CARRIED]
    assert Code.GOOD_MATCH in [each.code for each in result.findings]
    for each in result.structures:
        assert each.baseline_cm3 == volume_cm3(first[1][each.name])
        assert volume_cm3(each.mask) == pytest.approx(volume_cm3(truth[each.name]), rel=0.07)


@pytest.mark.parametrize(
    ("is_head", "outcome", "code"),
    [(True, Outcome.HELD, Code.ANOTHER_PERSON), (False, Outcome.RELEASED, Code.INPUT_NOTE)],
)
def test_nothing_is_carried_onto_a_stranger(first, is_head, outcome, code):
    stranger, glands = replans.openkbp("pt_216")
    result = replan(stranger, drawn_on(*first), middle_of(glands), lambda _: is_head)
    assert result.structures == ()
    assert result.registration is None
    assert outcome_of(result.findings) == outcome
    assert result.findings[0].code is code


def test_glands_reach_a_t2_though_the_clinics_registration_is_wrong(first):
    ct, glands = first[0], {name: first[1][name] for name in PAROTIDS}
    visit = replace(replans.T2_VISIT, voxel_mm=(2, 2, 3), z_mm=(-60, 60))
    t2, truth = replans.t2_from(ct, glands, replans.SUPPRESSED_BY_HU, visit)
    result = propose([Scan(t2)], drawn_on(ct, glands, start=np.eye(4).tolist()))
    assert min(dice_of(result, truth).values()) > 0.93


def warp_of(change):
    grid = Volume.of(toy_image())
    change(points := grid.points().movedim(-1, 0))
    return Warp((), grid.holding(points), 1, 0, False, np.eye(4))


def test_a_fold_is_named_by_the_structure_that_it_lies_in():
    def fold(points):
        points[0, :, :, 26:] -= 5

    glands = [Structure(name, toy_image() == hu) for name, hu in (("Left", 700), ("Right", 800))]
    shifts = record_of(warp_of(fold), Scan(toy_image())).shifts
    (finding,) = folded(folded_points(shifts, folds_in(shifts)), glands)
    assert finding.text.startswith("The registration folds within Left.")


@pytest.mark.parametrize(
    ("match", "folding", "code", "verdict"),
    [
        (0.99, 0, Code.GOOD_MATCH, "good (match 0.99, 0.00% folded)"),
        (0.8499, 0, Code.FAIR_MATCH, "only fair (match 0.8499, 0.00% folded)"),
        (0.99, 1e-5, Code.FAIR_MATCH, "only fair (match 0.99, 0.001% folded)"),
        (0.69, 0, Code.POOR_MATCH, "poor (match 0.69, 0.00% folded)"),
        (0.99, 0.003, Code.POOR_MATCH, "poor (match 0.99, 0.30% folded)"),
    ],
)
def test_a_registration_gets_a_verdict_in_words_with_its_scale(match, folding, code, verdict):
    warp = replace(warp_of(lambda _: None), match=match, folding=folding)
    finding = CT_TO_CT.finding_on_warp(warp)
    assert finding.code is code
    assert finding.text.startswith(f"The registration is {verdict}.")
    assert finding.text.endswith("0.85 to 1 with no fold; poor is under 0.7, or over 0.2% folded.")


def test_a_target_with_a_node_beyond_the_scan_is_marked_as_cut():
    longer = toy_image(slices=20) == 700
    longer[22:28, 6:14, 16:19] = 1
    moved = follow(Structure("GTVn", longer), warp_of(lambda _: None), toy_image())
    assert moved.cut
    assert moved.baseline_cm3 is None
    assert moved.mask.GetSize() == (6, 8, 6)
