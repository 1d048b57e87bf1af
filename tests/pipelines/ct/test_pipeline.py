"""The bundled model, on generated heads and on real ones."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from agent.config.structure_set import Template
from agent.demo.phantoms import head_ct, water_cylinder
from agent.results.assembly import assemble
from agent.training.folder_cases import case_folders, read_case
from pipelines.contract import Code, Result, Scan
from pipelines.ct import predictor, run
from pipelines.ct.anatomy import appraise
from pipelines.ct.settings import MANDIBLE, PAROTIDS, STRUCTURES
from pipelines.ct.train import LEAST_DICE
from pipelines.imaging.geometry import centroid, on_grid, voxels, widened
from pipelines.imaging.scores import dice
from pipelines.models import BUNDLED, Model
from pipelines.quality import inspect, outcome_of
from pipelines.submodels import joined
from tests.support import real_data
from tests.support.patients.surgery import operated

pytestmark = pytest.mark.slow

MODEL = Model.open(BUNDLED / "openkbp")


def contour(image):
    result = inspect(run(Scan(image), MODEL), image)
    return outcome_of(result.findings), {e.name: widened(e.mask, image) for e in result.structures}


def agreement(masks, others):
    return min(
        dice(voxels(sitk.Resample(masks[n], others[n])), voxels(others[n])) for n in PAROTIDS
    )


@pytest.fixture(scope="module")
def head(ct_networks):
    return head_ct(pixel_mm=2)


@pytest.fixture(scope="module")
def plain(head):
    return contour(head)[1]


def test_the_model_is_small_whole_and_validated():
    assert MODEL.verified_weights().stat().st_size <= 15e6
    assert all(MODEL.card.scores[name]["dice"] >= LEAST_DICE for name in STRUCTURES)


def test_each_parotid_is_on_its_own_side(plain):
    assert tuple(plain) == (*STRUCTURES, "External")
    assert centroid(plain["Parotid_L"]) == pytest.approx([55, 0, 0], abs=8)
    assert centroid(plain["Parotid_R"]) == pytest.approx([-55, 0, 0], abs=8)


@pytest.mark.parametrize("axes", ["RPI", "RAS", "ALS"])
def test_the_order_of_the_voxels_does_not_matter(head, plain, axes):
    assert agreement(contour(sitk.DICOMOrient(head, axes))[1], plain) > 0.99


def test_the_head_is_found_in_a_scan_of_any_length(head, plain):
    hu = sitk.GetArrayFromImage(head)
    body = sitk.ConstantPad(head, (40, 0, 400), (0, 30, 60), -1000)
    body[40:, :-30, :400] = sitk.GetImageFromArray(np.repeat(hu[:1], 400, 0))
    outcome, masks = contour(body)
    assert outcome == "released"
    assert agreement(masks, plain) > 0.93


@pytest.mark.parametrize("part", [slice(None, 20), slice(66, None)])
def test_a_scan_that_misses_the_parotids_is_skipped(head, part):
    assert contour(head[:, :, part])[0] == "skipped"


def test_a_phantom_and_an_empty_couch_are_skipped():
    assert {contour(water_cylinder())[0], contour(water_cylinder() * 0 - 1000)[0]} == {"skipped"}


def test_a_scan_that_ends_in_the_parotids_is_held_even_if_blank_slices_follow(head):
    short = head[:, :, :50]
    assert contour(short)[0] == "held"
    assert contour(sitk.ConstantPad(short, (0, 0, 0), (0, 0, 20), -1000))[0] == "held"


def test_a_field_of_view_that_cuts_a_parotid_is_held(head):
    hu = sitk.GetArrayFromImage(head)
    hu[:, :, 103:] = -2048
    assert contour(on_grid(hu, head))[0] == "held"


def test_a_flap_in_a_parotid_s_place_is_held(head, plain):
    flap = operated(head, plain["Parotid_R"], 40, np.random.default_rng(0))
    findings = run(Scan(flap), MODEL).findings
    assert {each.outcome for each in findings if each.code is Code.SIGNS_OF_SURGERY} == {"held"}


@pytest.mark.parametrize("axes", [(0, 2), (1, 2), (0, 1)])
def test_wrong_orientation_tags_release_nothing(head, axes):
    turned = np.flip(sitk.GetArrayFromImage(head), axes).copy()
    assert contour(on_grid(turned, head))[0] != "released"


def test_a_doubt_about_orientation_stays_when_another_model_draws_the_organs(head):
    prediction = predictor(MODEL).predict(head)
    jaw = sitk.Image(prediction.masks[MANDIBLE])
    jaw.SetOrigin(np.add(jaw.GetOrigin(), (0, 60, 0)).tolist())
    own = appraise(head, replace(prediction, masks={**prediction.masks, MANDIBLE: jaw}), MODEL.card)
    others = [replace(each, source="rai") for each in own.structures]
    template = Template(structures={"source": dict.fromkeys(STRUCTURES, "rai")})
    result = assemble(joined(own, Result(others)), template, {}, head)
    (finding,) = (each for each in result.findings if each.outcome == "held")
    assert finding.structures == ()
    assert "orientation tags" in finding.text


def test_real_unseen_patients_agree_with_their_clinical_contours():
    folders = case_folders(real_data("openkbp/validation"))[:4]
    cases = [read_case(folder, PAROTIDS) for folder in folders]
    assert np.mean([agreement(contour(case.image)[1], case.masks) for case in cases]) > 0.72
