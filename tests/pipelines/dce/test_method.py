"""The DCE method with the bundled model, on generated studies whose tumours are known."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from agent.demo.dce import BOLUS_SECONDS, dce_study
from pipelines.contract import Code, InputError, Scan, TimeSeries
from pipelines.dce import run
from pipelines.dce.curves import CLOCK, Protocol, features_of
from pipelines.dce.study import Study
from pipelines.dce.train import agreement
from pipelines.dce.tumours import search_everywhere
from pipelines.imaging.geometry import bounding_box, on_grid, values_in, voxels
from pipelines.models import BUNDLED, Model
from pipelines.quality import inspect, outcome_of
from tests.support.patients.scans import values
from tests.support.patients.tumours import CASCADE, Known

pytestmark = pytest.mark.slow

MODEL = Model.open(BUNDLED / "simulated-curves")
OWN = Model(MODEL.folder, MODEL.card.model_copy(update={"training": {"source": "site"}}))
STUDY = dce_study()


def series_of(study, **facts):
    return TimeSeries([Scan(f, study.attributes | facts) for f in study.frames], study.seconds)


def contour(study, boxed=True, model=OWN, **facts):
    """The outcome, the findings' text, and the overlap with the true tumour."""
    result = inspect(run(series_of(study, **facts), study.box if boxed else None, model))
    truth = voxels(study.tissues["Tumour"])
    overlap = agreement(voxels(result.structures[0].mask), truth)[0] if result.structures else 0
    return outcome_of(result.findings), " ".join(each.text for each in result.findings), overlap


@pytest.mark.parametrize("boxed", [True, False])
def test_only_a_model_that_has_seen_patients_releases(boxed):
    outcome, said, overlap = contour(STUDY, boxed, MODEL)
    assert outcome == "held"
    assert overlap > 0.8
    assert "simulated curves" in said
    assert contour(STUDY, boxed)[0] == "released"


def test_the_curves_of_a_short_study_end_where_it_did():
    count = int(np.searchsorted(STUDY.seconds, 150))
    short = replace(STUDY, frames=STUDY.frames[:count], seconds=STUDY.seconds[:count])
    result = run(series_of(short), short.box, OWN)
    bolus = float(result.findings[0].text.split()[-2])
    (end,) = {max(curve) for curve in result.curves.values()}
    assert short.seconds[-1] - 6 < bolus + end < short.seconds[-1] + 1


def only_doubt(study, box):
    findings = inspect(run(series_of(study), box, OWN)).findings
    (doubt,) = (each for each in findings if each.outcome == "held")
    return doubt


def test_a_tumour_that_the_box_cuts_is_held():
    box = voxels(STUDY.box).copy()
    box[:, :, : int(np.median(np.nonzero(voxels(STUDY.tissues["Tumour"]))[2]))] = False
    doubt = only_doubt(STUDY, on_grid(box, STUDY.box))
    assert doubt.code is Code.STRUCTURE_CUT
    assert doubt.structures == ("GTVp",)
    assert "edge of the search box" in doubt.text


def twice(image):
    """The part with the tumour, and a copy beside it."""
    part = image[bounding_box(STUDY.box, 6)[0], 16:72]
    return sitk.Tile([part, part], [2, 1, 1])


TWINS = replace(STUDY, frames=[*map(twice, STUDY.frames)])


def test_with_no_box_a_second_region_is_held():
    assert "also enhance like tumour" in only_doubt(TWINS, None).text


@pytest.mark.parametrize("is_one_box", [True, False])
def test_two_tumours_are_both_drawn_and_held_if_they_share_a_box(is_one_box):
    box = twice(STUDY.box)
    box[bounding_box(box)] |= int(is_one_box)
    result = run(series_of(TWINS), box, OWN)
    one, two = (voxels(each.mask) for each in result.structures)
    assert [each.name for each in result.structures] == ["GTVp", "GTVp2"]
    assert agreement(one ^ two, voxels(twice(STUDY.tissues["Tumour"])))[0] > 0.85
    assert outcome_of(result.findings) == ("held" if is_one_box else "released")


def test_a_region_that_is_drawn_in_place_of_the_most_central_one_is_held(monkeypatch):
    monkeypatch.setattr(
        "pipelines.dce.regions.Search.is_like_tumour",
        lambda _, region, first: not first and region.any(),
    )
    doubt = only_doubt(TWINS, twice(STUDY.box) * 0 + 1)
    assert doubt.structures == ("GTVp",)
    assert "Another region" in doubt.text


def test_a_box_in_which_nothing_stands_out_holds_the_other_boxes_tumour():
    box = twice(STUDY.box)
    box[box.GetWidth() // 2 :, :, :] = 0
    box[-12:-2, 2:10, 3:8] = 1
    doubt = only_doubt(TWINS, box)
    assert doubt.code is Code.STRUCTURE_MISSING
    assert "1 of the 2" in doubt.text


def test_the_maps_are_as_measured_whatever_the_protocol():
    result = run(series_of(STUDY, FlipAngle=10), STUDY.box, OWN)
    peak, wash_in, _ = (values_in(each.image, STUDY.tissues["Tumour"]) for each in result.maps)
    signals = np.array([values_in(frame, STUDY.tissues["Tumour"]) for frame in STUDY.frames])
    rise = 100 * (signals.mean(1).max() / signals[:3].mean() - 1)
    assert [each.unit for each in result.maps] == ["%", "%/min", "%/min"]
    assert peak.mean() == pytest.approx(rise, rel=0.05)
    assert rise / 4 < wash_in.mean() < rise * 2


def test_no_tumour_gives_no_contour():
    outcome, said, _ = contour(dce_study(tumour=False), boxed=False)
    assert outcome == "skipped"
    assert "stands out. That does not rule out" in said


@pytest.mark.parametrize(
    ("frame", "duration", "protocol"),
    [(2, 180, Protocol(10, 3, 3)), (20, 600, Protocol(30, 6, 1.5)), (6, 400, Protocol(15, 5, 3))],
)
def test_other_protocols(frame, duration, protocol):
    outcome, _, overlap = contour(dce_study(3, frame, duration, protocol, size=(64, 64, 10)))
    assert outcome == "released"
    assert overlap > 0.75


def test_unevenly_spaced_frames():
    kept = [0, 2, 3, 4, 5, 6, 8, 11, 15, 23]
    frames, seconds = ([each[index] for index in kept] for each in (STUDY.frames, STUDY.seconds))
    assert contour(replace(STUDY, frames=frames, seconds=seconds))[2] > 0.8


@pytest.mark.parametrize(
    ("study", "facts", "said"),
    [
        (lambda: dce_study(frame_seconds=25), {}, "between frames, in seconds, is 25"),
        (lambda: dce_study(duration=110), {}, "after the bolus"),
        (
            lambda: STUDY,
            {"FlipAngle": 45},
            "The flip angle is 45; the model was trained on 8 to 35",
        ),
        (lambda: STUDY, {"RepetitionTime": None}, "repetition time is not stated"),
    ],
)
def test_a_protocol_outside_the_models_range_is_held(study, facts, said):
    outcome, text, _ = contour(study(), **facts)
    assert outcome == "held"
    assert said in text


@pytest.mark.parametrize("frame", [2, 10])
def test_the_bolus_is_found_from_the_data(frame):
    found = Study.prepare(series_of(dce_study(1, frame, 120)), still=True).bolus
    assert found == pytest.approx(BOLUS_SECONDS, abs=max(frame, 3))


def test_a_study_without_a_bolus_says_so():
    with pytest.raises(InputError, match="No bolus arrives"):
        contour(replace(STUDY, frames=STUDY.frames[:3] * 8))


@pytest.mark.parametrize("first", [4, 6, 10])
def test_a_study_that_begins_after_the_bolus_is_neither_released_nor_called_clear(first):
    late = replace(STUDY, frames=STUDY.frames[first:], seconds=STUDY.seconds[:-first])
    try:
        outcome, said, _ = contour(late)
    except InputError as error:
        outcome, said = "held", str(error)
    assert outcome == "held"
    assert "pre-contrast" in said


def test_surface_coil_shading_and_a_blank_border_do_no_harm():
    shading = np.geomspace(6, 1, 96, dtype="f4")[:, None] * (np.arange(96) > 5)
    frames = [on_grid(values(frame) * shading, frame) for frame in STUDY.frames]
    assert contour(replace(STUDY, frames=frames))[2] > 0.8


def test_motion_correction_undoes_known_shifts():
    """The patient settles into place only after the bolus has come."""
    moves = [sitk.Euler3DTransform((0, 0, 0), 0, 0, 0.04, (5, -4, 1)), sitk.Transform()]
    frames = [
        sitk.Resample(frame, moves[at > 60], useNearestNeighborExtrapolator=True)
        for frame, at in zip(STUDY.frames, STUDY.seconds, strict=True)
    ]
    moved = replace(STUDY, frames=frames)
    still, study = (Study.prepare(series_of(moved), still) for still in (True, False))
    before, after = (
        np.abs(each.signals[0] - values(STUDY.frames[0])).mean() for each in (still, study)
    )
    assert study.motion_mm == pytest.approx(6.7, abs=1)
    assert after < before / 2


def test_motion_correction_leaves_a_still_study_untouched():
    study = Study.prepare(series_of(STUDY))
    assert np.array_equal(study.signals, [values(frame) for frame in STUDY.frames])
    assert np.shares_memory(study.signals[0], sitk.GetArrayViewFromImage(STUDY.frames[0]))


def test_the_five_features_of_a_known_curve():
    curve = np.interp(CLOCK, [0, 10, 60, 240], [0, 0, 2, 1.1])
    found = np.sinh(features_of(curve[None])[0]) * [0.3, 40, 15, 0.003, 0.001]
    assert found == pytest.approx([2, 60, 15, 1.8 / 45, 0.9 / 180], rel=1e-4)


def test_the_three_scores():
    found, truth = np.arange(10) < 6, (np.arange(10) >= 2) & (np.arange(10) < 7)
    assert agreement(found, truth) == (4 / 7, 3 / 5, 4 / 5)


def test_a_tumour_in_fine_voxels_is_found_without_a_box():
    known = Known(dce_study(size=(240, 240, 12)))
    (searched,), others = search_everywhere(known.study, CASCADE)
    assert list(searched.view.steps) == [1, 2, 2]
    assert others == 0
    assert agreement(searched.view.on_scan(searched.tumours[0]), known.truth)[0] > 0.85
