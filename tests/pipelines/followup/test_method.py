"""The follow-up method on generated necks, whose glands are known."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from scipy import ndimage

from agent.demo.phantoms import neck_t2
from pipelines.contract import Baseline, Code, Scan
from pipelines.followup import Steps
from pipelines.followup.border import depth_inside, propagate_gland
from pipelines.followup.change import weigh
from pipelines.followup.classify import lost_parts
from pipelines.followup.features import WAVELENGTHS_MM, features_at
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import (
    bounding_box,
    index_to_patient,
    on_grid,
    upright,
    volume_cm3,
    voxels,
)
from pipelines.imaging.normalise import scaled
from pipelines.imaging.scores import dice
from pipelines.quality import inspect, outcome_of
from pipelines.registration.deformable import folds
from tests.support.findings import concerns_of
from tests.support.patients import people
from tests.support.patients.scans import values

pytestmark = pytest.mark.slow

BEFORE, DRAWN = neck_t2(1)
BASELINE = Baseline(Scan(BEFORE), {"Parotid_L": DRAWN["Parotid_L"]})
SAME, GLANDS = neck_t2(2)
GLAND = GLANDS["Parotid_L"]


def follow(image, truth=GLAND, steps=None, baseline=BASELINE, **facts):
    """The outcome, the findings, the Dice, and the error in volume."""
    result = inspect((steps or Steps()).run([Scan(image, facts)], baseline))
    if not result.structures:
        return outcome_of(result.findings), result.findings, 0, -1
    mask = result.structures[0].mask
    overlap = dice(voxels(sitk.Resample(mask, truth, interpolator=1)), voxels(truth))
    return (
        outcome_of(result.findings),
        result.findings,
        overlap,
        volume_cm3(mask) / volume_cm3(truth) - 1,
    )


def painted(where, level):
    array = values(SAME)
    array[where] = level * np.median(array[voxels(GLAND)])
    return on_grid(array, SAME), on_grid(voxels(GLAND) & ~where, SAME)


def test_an_unchanged_gland_keeps_its_volume():
    outcome, findings, overlap, error = follow(SAME)
    assert outcome == "released"
    assert overlap > 0.93
    assert abs(error) < 0.03
    assert any("0.00% folded" in each.text for each in findings)


def test_a_gland_that_only_brightens_keeps_its_volume():
    brighter = values(SAME) * (
        1 + 0.2 * ndimage.gaussian_filter(voxels(GLAND) * 1.0, (0, 0.4, 0.4))
    )
    assert abs(follow(on_grid(brighter, SAME))[3]) < 0.04


def test_a_gland_that_contracts_is_followed():
    image, glands = neck_t2(3, shrinkage=0.3)
    outcome, _, overlap, error = follow(image, glands["Parotid_L"])
    assert outcome == "released"
    assert overlap > 0.92
    assert abs(error) < 0.06


def test_a_rim_that_turns_to_fat_is_measured_where_registration_misses_it():
    rim = voxels(GLAND) & ~ndimage.binary_erosion(voxels(GLAND), axes=(1, 2))
    image, truth = painted(rim, 1.6)
    registered = follow(image, truth, Steps(fit_border=False, classify=False, weigh=False))[3]
    assert abs(follow(image, truth)[3]) < 0.06 < registered


@pytest.mark.parametrize("level", [0.35, 1.5])
def test_the_classifier_finds_a_part_that_is_gone(level):
    rows = np.nonzero(voxels(GLAND))[1]
    part = voxels(GLAND) & (np.arange(176) > np.percentile(rows, 70))[:, None]
    _, _, overlap, error = follow(*painted(part, level))
    assert overlap > 0.92
    assert abs(error) < 0.08


def test_what_was_drawn_as_gland_and_always_looked_like_fat_stays():
    part = voxels(GLAND) & (np.arange(176) > np.nonzero(voxels(GLAND))[1].mean() + 4)[:, None]
    box = bounding_box(GLAND, 12)
    scan, mask = scaled(Volume.of(painted(part, 1.5)[0])).crop(box), Volume.of(GLAND[box])
    points = scan.holding(scan.points().movedim(-1, 0))
    noisy = scan.values + 0.02 * scan.tensor(
        np.random.default_rng(0).normal(size=part[box[::-1]].shape)
    )
    assert not lost_parts(
        propagate_gland(scan.holding(noisy), scan, depth_inside(mask), points)
    ).any()


@pytest.mark.parametrize("start", [0, 1.2, 2.5, 3.7])
def test_a_volume_does_not_hang_on_where_thicker_slices_fall(start):
    slab = np.zeros((14, 20, 20), "f4")
    slab[5:9, 5:15, 5:15] = 1
    mask = Volume.of(upright(slab, (1, 1, 3.3), (0, 0, 0)))
    scan = Volume.of(upright(slab[:8], (1, 1, 5), (0, 0, start)))
    gland = propagate_gland(
        scan, mask, depth_inside(mask), scan.holding(scan.points().movedim(-1, 0))
    )
    assert 5 * float(gland.share.sum()) == pytest.approx(3.3 * slab.sum(), rel=0.025)


def test_a_change_within_the_noise_is_doubted_and_a_clear_one_is_kept():
    slight, clear = weigh(0.03, noise=0.03), weigh(-0.12, noise=0.03)
    assert 0 < slight.likeliest < 0.015
    assert slight.likeliest + slight.margin > 0.03 + 0.03
    assert clear.likeliest == pytest.approx(-0.12, abs=0.001)
    assert weigh(-0.03, noise=0.03).likeliest == -slight.likeliest


def test_a_real_muscle_keeps_its_volume_in_both_orders():
    before, after = (people.head(name)[:, :, :20] for name in ("baseline", "same-person"))
    drawn = people.muscles()["Parotid_R"][:, :, :20]
    for _ in range(2):
        (found,) = Steps().run([Scan(after)], Baseline(Scan(before), {"R": drawn})).structures
        assert volume_cm3(found.mask) == pytest.approx(found.baseline_cm3, rel=0.02)
        assert 3 < found.change_margin < 10
        before, after, drawn = after, before, found.mask


def test_the_papers_steps_find_the_gland_too():
    assert follow(SAME, steps=Steps(fit_border=False, only_changes=False, weigh=False))[2] > 0.85


def test_another_field_of_view_thickness_tilt_position_and_shading():
    grid = upright(np.zeros((22, 130, 150), bool), (1.1, 1.1, 4.5), (-50, -70, -58))
    grid.SetDirection(sitk.Euler3DTransform((0, 0, 0), 0.2, 0, 0.1).GetMatrix())
    scan, truth = sitk.Resample(SAME, grid), sitk.Resample(GLAND * 100, grid) > 50
    scan = on_grid(values(scan) * np.linspace(0.6, 1.4, 130, dtype="f4")[:, None], scan)
    for image in (scan, truth):  # the patient lies elsewhere, with the chin up
        image.SetOrigin((120, -300, 700))
        image.SetDirection(np.eye(3).ravel())
    outcome, _, overlap, _ = follow(sitk.DICOMOrient(scan, "RAI"), truth)
    assert outcome == "released"
    assert overlap > 0.88


def test_another_body_part_is_not_released():
    blobs = ndimage.gaussian_filter(
        np.random.default_rng(0).random((40, 176, 176), "f4"), (2, 5, 5)
    )
    assert follow(on_grid(np.where(blobs > 0.5, 700, 200).astype("f4"), SAME))[0] != "released"


@pytest.mark.parametrize(
    ("who", "outcome"), [("same-person", "released"), ("another-person", "held")]
)
def test_real_people_are_told_apart_in_spite_of_treatment(who, outcome):
    before = people.coarser(people.head("baseline"))
    muscle = sitk.Resample(people.muscles()["Parotid_L"], before, interpolator=1)
    after = people.operated(people.thinner(people.coarser(people.head(who))))
    result = Steps(False, False).run([Scan(after)], Baseline(Scan(before), {"Parotid_L": muscle}))
    finding = result.findings[0]
    assert finding.outcome == outcome
    assert (finding.code is Code.ANOTHER_PERSON) == (outcome == "held")


def test_a_poor_match_is_held():
    swirl = 5 * np.sin(np.indices((40, 176, 176))[::-1] / 2.5)
    scrambled = ndimage.map_coordinates(values(SAME), np.indices((40, 176, 176)) + swirl, order=1)
    outcome, findings, *_ = follow(on_grid(scrambled, SAME))
    assert outcome == "held"
    assert any("registration is poor" in each.text for each in findings)


def test_a_scan_that_ends_in_the_gland_is_held():
    assert (Code.STRUCTURE_CUT, ("Parotid_L",)) in concerns_of(follow(SAME[:, :, :24])[1])


def suppressed():
    array = values(SAME)
    array /= np.median(array[voxels(GLAND)])
    return on_grid(np.interp(array, [0, 1.1, 1.4], [0, 1.1, 0.2]).astype("f4"), SAME)


def test_fat_suppression_that_differs_is_held_by_pixels_or_by_tags():
    assert (Code.UNUSUAL_INPUT, ()) in concerns_of(follow(suppressed())[1])
    stated = Baseline(Scan(BEFORE, {"fat_suppressed": False}), BASELINE.masks)
    findings = follow(SAME, baseline=stated, fat_suppressed=True)[1]
    assert (Code.UNUSUAL_INPUT, ()) in concerns_of(findings)


def test_of_several_images_the_one_most_like_the_baseline_is_drawn_on():
    scans = [Scan(suppressed()), Scan(SAME)]
    assert Steps(False, False).run(scans, BASELINE).drawn_on is scans[1]


def test_folding_is_measured():
    volume = Volume.of(BEFORE[:20, :20, :5])
    points = volume.points().movedim(-1, 0)
    assert folds(volume.holding(points)).float().mean() == 0
    points[0] = (points[0] - points[0, 0, 0, 6]).abs()
    assert folds(volume.holding(points)).float().mean() == pytest.approx(1 / 3)


def test_the_41_features_are_the_filters_that_they_claim_to_be():
    image = upright(np.random.default_rng(0).random((1, 60, 60)), (1, 1, 3), (0, 0, 0))
    plane, wanted = values(image)[0], torch.zeros(1, 60, 60, dtype=torch.bool)
    wanted[0, 30, 30] = True
    ((found,),) = features_at(
        Volume(torch.tensor(plane[None, None]).float(), index_to_patient(image)), wanted
    )
    y, x = np.ogrid[-30:30, -30:30]
    wavelength, sigma = WAVELENGTHS_MM[1], 0.4 * WAVELENGTHS_MM[1]
    gabor = np.exp(-(x**2 + y**2) / (2 * sigma**2) - 2j * np.pi * x / wavelength) / (
        2 * np.pi * sigma**2
    )
    response = (plane * gabor).sum()
    expected = [plane[30, 30], np.gradient(plane)[1][30, 30], ndimage.sobel(plane, 1)[30, 30] / 2]
    assert len(found) == 41
    assert found[[0, 1, 5, 17, 18]].tolist() == pytest.approx(
        [*expected, response.real, response.imag], abs=1e-4
    )
