"""The bundled neck model, its labels and its checks."""

from functools import reduce

import numpy as np
import pytest
import SimpleITK as sitk

from agent.config.structure_set import Template
from agent.demo.phantoms import head_ct
from agent.results.assembly import gated
from agent.training.folder_cases import case_folders, read_case
from pipelines.contract import Case, Code, InputError, Result, Scan, Structure
from pipelines.ct import imported_organs, run
from pipelines.ct.neck import tracer
from pipelines.ct.neck.anatomy import appraise
from pipelines.ct.neck.continuity import followed, marked
from pipelines.ct.neck.labels import heights_of, is_usable, unknown_heights
from pipelines.ct.neck.predict import Tracing
from pipelines.ct.neck.settings import BRAIN, CORD, ESOPHAGUS, GLANDS, LARYNX
from pipelines.ct.neck.train import LEAST_MEDIAN_DICE, passed, train, try_out
from pipelines.ct.settings import PAROTIDS
from pipelines.imaging.geometry import centroid, upright, voxels, widened
from pipelines.imaging.scores import dice
from pipelines.models import BUNDLED, Model, ModelDestination
from pipelines.quality import inspect, outcome_of, settle
from pipelines.quality.head import Head
from tests.support import real_data

HEAD, NECK = (Model.open(BUNDLED / name) for name in ("openkbp", "openkbp-neck"))
MIDPOINT = np.zeros(3)


@pytest.fixture(scope="module")
def head(ct_networks):
    return head_ct(pixel_mm=3)


@pytest.fixture(scope="module")
def result(head):
    return gated(run(Scan(head), HEAD, NECK), Template(), {}, head)


def named(result):
    return {each.name: each for each in result.structures}


def block(size, corner=(0, 0, 0)):
    """In millimetres, on a grid of 2 mm."""
    array = np.zeros((100, 60, 60), bool)
    x, y, z = (slice(4 + at // 2, 4 + (at + n) // 2) for at, n in zip(corner, size, strict=True))
    array[z, y, x] = True
    return upright(array, (2, 2, 2), (-7, -7, -7))


def test_only_organs_that_passed_on_unseen_patients_are_drawn():
    assert NECK.verified_weights().stat().st_size <= 5e6
    assert list(NECK.card.structures) == passed(NECK.card.scores) == [CORD, ESOPHAGUS, BRAIN]
    good, poor = {"median_dice": LEAST_MEDIAN_DICE}, {"median_dice": 0.69}
    assert passed(dict(zip([CORD, *GLANDS], [good, good, poor], strict=True))) == [CORD]


def test_the_cord_runs_from_the_brainstem_to_the_scans_end_and_is_not_marked_as_cut(head, result):
    cord, stem = (named(result)[name] for name in (CORD, "Brainstem"))
    low, high = heights_of(cord.mask)
    assert low == pytest.approx(head.GetOrigin()[2], abs=2)
    assert 0 <= high - heights_of(stem.mask)[0] <= 15
    assert not cord.cut
    assert outcome_of(result.findings) == "released"
    assert named(result)[BRAIN].cut


def test_the_cord_is_followed_down_a_long_scan_that_leans_out_of_the_first_slab(head, result):
    hu = sitk.GetArrayFromImage(sitk.ConstantPad(head, (0, 0, 0), (0, 40, 0), -1000))
    trunk = [np.roll(hu[0], level // 4, 0) for level in range(120, 0, -1)]
    origin = np.subtract(head.GetOrigin(), (0, 0, 300))
    long = sitk.DICOMOrient(upright(np.stack([*trunk, *hu]), head.GetSpacing(), origin), "RAI")
    cord = tracer(NECK).predict(long, MIDPOINT, [CORD]).masks[CORD]
    assert heights_of(cord)[0] == pytest.approx(origin[2], abs=2)
    upper = sitk.Resample(cord, head, interpolator=sitk.sitkNearestNeighbor)
    assert dice(voxels(upper), voxels(widened(named(result)[CORD].mask, head))) > 0.85


def test_the_cord_is_the_same_wherever_the_scanner_puts_its_origin(head, result):
    """In bfloat16, a place a metre away is rounded to 4 mm."""
    far, shift = sitk.Cast(sitk.Round(head), sitk.sitkInt16), np.array([300, -400, -1100])
    far.SetOrigin((head.GetOrigin() + shift).tolist())
    midpoint = np.mean([centroid(named(result)[name].mask) for name in PAROTIDS], 0)
    cord = tracer(NECK).predict(far, midpoint + shift, [CORD]).masks[CORD]
    ours, theirs = voxels(widened(cord, far)), voxels(widened(named(result)[CORD].mask, head))
    shared = theirs.any((1, 2))  # the brainstem has taken the rest
    assert dice(ours[shared], theirs[shared]) > 0.98


def appraised(masks, certainty=0.5, hu=40):
    ct = sitk.Cast(block((2, 2, 2)), sitk.sitkFloat32) * 0 + hu
    tracing = Tracing(masks, dict.fromkeys(masks, certainty))
    drawn = appraise(tracing, Head(ct, np.array([20, 40, 150]), {}))
    return settle(drawn.structures, inspect(drawn, ct).findings, ct)


def stretches(*ends):
    return reduce(sitk.Or, (block((10, 12, high - low), (40, 40, low)) for low, high in ends))


def gaps(cord, parotids_z=150, tilt=0):
    body = block((100, 100, 180))
    for mask in (cord, body):
        mask.SetDirection((1, 0, 0, 0, np.cos(tilt), 0, 0, np.sin(tilt), 1))
    part = followed(
        Result([Structure(CORD, cord)]), body, np.array([0, 0, parotids_z]), {"External": body}
    )
    return [(each.outcome, each.text.split("drawn ")[1].split(". ")[0]) for each in part.findings]


@pytest.mark.parametrize(
    ("ends", "where"),
    [
        ([(50, 150)], "below slice 30 (z = 51 mm)"),
        ([(0, 110)], "above slice 59 (z = 109 mm)"),
        ([(0, 60), (66, 150)], "between slices 34 and 38 (z = 59 and 67 mm)"),
    ],
)
def test_a_cord_with_a_stretch_missing_is_held(ends, where):
    assert gaps(stretches(*ends)) == [("held", where)]


@pytest.mark.parametrize("tilt", [0, 0.4, -0.4])
def test_a_whole_cord_passes_on_a_tilted_scan_too(tilt):
    assert gaps(stretches((0, 170)), 140, tilt) == []


def test_a_cord_that_is_lost_far_down_the_trunk_gets_only_a_note():
    assert gaps(stretches((50, 180)), 360) == [("released", "below slice 30 (z = 51 mm)")]


@pytest.mark.parametrize("low", [0, 50])
def test_a_head_models_cord_is_marked_if_it_stops_before_the_scan_does(low):
    head = Result([Structure(CORD, stretches((low, 150)), cut=not low)])
    body = block((100, 100, 180))
    (cord,) = marked(head, body, np.array([0, 0, 150]), {"External": body}).structures
    assert cord.cut == bool(low)


def test_an_imported_models_cord_is_followed_too(head, result, monkeypatch):
    masks = {name: each.mask for name, each in named(result).items()}
    upper = Result([Structure(CORD, masks[CORD][:, :, masks[CORD].GetDepth() // 2 :])])
    monkeypatch.setattr("pipelines.imported.draw", lambda *_: upper)
    (drawn,) = imported_organs([NECK], head, MIDPOINT, masks)
    assert outcome_of(drawn.findings) == "held"


@pytest.mark.parametrize(
    ("name", "size", "tissue", "said"),
    [
        (ESOPHAGUS, (12, 12, 80), {"certainty": 0.2}, "unsure"),
        (BRAIN, (60, 60, 60), {}, "is 216.0 cm3"),
        (GLANDS[0], (20, 20, 20), {"hu": -45}, "median of -45 HU"),
        (LARYNX, (30, 30, 30), {}, "No airway"),
    ],
)
def test_a_doubted_organ_is_left_empty_and_holds_nothing(name, size, tissue, said):
    masks = {CORD: block((10, 12, 150), (40, 60, 0)), name: block(size, (20, 20, 0))}
    emptied, (finding,) = appraised(masks, **tissue)
    assert list(emptied) == [name]
    assert finding.code is Code.LEFT_EMPTY
    assert said in finding.text


def test_a_speck_is_taken_for_nothing():
    masks = {CORD: block((10, 12, 150), (40, 60, 0)), ESOPHAGUS: block((2, 2, 2))}
    _, (finding,) = appraised(masks)
    assert finding.code is Code.STRUCTURE_MISSING


@pytest.mark.parametrize(
    ("name", "ends", "is_cut"),
    [
        (ESOPHAGUS, [(50, 100)], True),
        (ESOPHAGUS, [(0, 100)], False),
        (CORD, [(50, 150)], True),
        ("SpinalCanal", [(0, 110)], True),
        ("A_Carotid_L", [(20, 60), (66, 100)], True),
        ("A_Carotid_L", [(20, 100)], False),
        ("Bone_Hyoid", [(20, 60), (66, 100)], False),
    ],
)
def test_a_tube_that_could_not_be_followed_is_marked(name, ends, is_cut):
    drawn = Result([Structure(name, stretches(*ends))])
    body = block((100, 100, 180))
    result = inspect(followed(drawn, body, np.array([0, 0, 150]), {"External": body}))
    assert [each.cut for each in result.structures] == [is_cut]
    assert [each.structures for each in result.findings] == ([(name,)] if is_cut else [])


def test_labels_of_something_else_are_not_learnt_from():
    assert is_usable(CORD, block((10, 12, 80)))
    assert not is_usable(CORD, block((22, 22, 80)))
    assert not is_usable(LARYNX, block((20, 20, 10)))


def test_nothing_is_learnt_from_the_slices_on_which_a_clinic_stopped_drawing():
    assert unknown_heights(CORD, block((10, 12, 80), (0, 0, 40))) == [(-np.inf, 40), (120, 132)]
    assert unknown_heights(BRAIN, block((90, 90, 30), (0, 0, 140))) == [(40, 140)]
    assert unknown_heights(BRAIN, block((30, 30, 30))) == []


def test_a_model_that_has_learnt_nothing_draws_nothing(head, result, tmp_path, monkeypatch):
    monkeypatch.setattr("pipelines.ct.neck.patches.PATCHES", 1)
    case = Case("a", head, {CORD: widened(named(result)[CORD].mask, head)})
    course = (
        lambda _: MIDPOINT,
        ModelDestination(tmp_path, "new", "", ""),
        1,
        lambda *_: lambda *_: None,
    )
    card = train([case], [case], *course).card
    assert card.kind == "neck"
    assert card.structures == ()
    assert card.scores[CORD]["cases"] == 1
    with pytest.raises(InputError, match="No case has a usable SpinalCord"):
        train([Case("a", head, {})], [], *course)


def test_real_unseen_patients_cords_agree_with_their_clinical_contours():
    folders = case_folders(real_data("openkbp/validation"))[:3]
    cases = [read_case(folder, [CORD, *PAROTIDS]) for folder in folders]
    midpoints = iter(np.mean([centroid(c.masks[name]) for name in PAROTIDS], 0) for c in cases)
    trials = try_out(tracer(NECK), cases, lambda _: next(midpoints))
    assert np.mean([each.dice for each in trials[CORD]]) > 0.72
