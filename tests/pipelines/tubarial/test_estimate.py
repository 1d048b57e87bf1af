"""The bundled estimate's place and size. None of this is an accuracy."""

import numpy as np
import pytest
import SimpleITK as sitk

from agent.demo.phantoms import head_ct
from agent.dicom.images.stacks import lay_out
from agent.dicom.images.volumes import load_volume
from agent.training.folder_cases import read_clinical
from pipelines.contract import Code, Outcome
from pipelines.imaging.geometry import centroid, values_in
from pipelines.imaging.scores import compare
from pipelines.models import BUNDLED, Model
from pipelines.tubarial import ESTIMATE, TUBARIALS, tubarial_glands
from pipelines.tubarial.report import size_of
from pipelines.tubarial.settings import Settings
from pipelines.tubarial.slab import Slab
from tests.support import real_data

MODEL = Model.open(BUNDLED / ESTIMATE)
HEAD, ORIGIN = head_ct(pixel_mm=2), np.zeros(3)
PLANNING_CT_MIDPOINT = np.array([247.2, -293.1, -137.7])  # between its parotids


@pytest.fixture(scope="module")
def result():
    return tubarial_glands(MODEL, HEAD, ORIGIN)


def test_each_region_lies_on_its_own_side(result):
    assert [centroid(each.mask)[0] for each in result.structures] == pytest.approx([13, -13], abs=5)


def test_a_note_on_both_regions_says_that_they_are_an_estimate(result):
    (note,) = result.findings
    assert note.code is Code.MODEL_UNPROVEN
    assert note.outcome is Outcome.RELEASED
    assert note.structures == TUBARIALS


def test_the_card_claims_no_score():
    assert MODEL.card.scores == {}


def test_a_whole_region_is_not_marked_as_cut(result):
    assert not any(each.cut for each in result.structures)


@pytest.mark.parametrize("top_mm", [20, 30])
def test_a_scan_that_ends_within_the_nasopharynx_cuts_it(top_mm):
    short = head_ct(pixel_mm=2, z_mm=(-110, top_mm))
    assert all(each.cut for each in tubarial_glands(MODEL, short, ORIGIN).structures)


def test_a_slab_has_one_size_wherever_the_patient_lies():
    settings = Settings(low_mm=(-40, -48, -30), high_mm=(8, 16, 50))
    midpoints = np.random.default_rng(0).uniform(-20, 20, (12, 3))
    sizes = {Slab.cut(HEAD, TUBARIALS[0], each, settings).grid.GetSize() for each in midpoints}
    assert sizes == {(24, 32, 32)}


@pytest.fixture(scope="module")
def planning_ct():
    (slices,), _ = read_clinical(real_data("planning-ct").glob("*.dcm"), "CT")
    return sitk.Cast(load_volume(lay_out(slices).only_stack()), sitk.sitkFloat32)


@pytest.fixture(scope="module")
def regions(planning_ct):
    drawn = tubarial_glands(MODEL, planning_ct, PLANNING_CT_MIDPOINT).structures
    return [each.mask for each in drawn]


def test_on_a_real_ct_it_is_soft_tissue_of_the_papers_size(planning_ct, regions):
    for mask in regions:
        length, radius = size_of(mask)
        hu = values_in(planning_ct, mask)
        assert length == pytest.approx(45, abs=10)
        assert radius == pytest.approx(8.5, abs=1.5)
        assert np.mean((hu > -400) & (hu < 300)) > 0.98


def test_it_follows_the_airway_and_not_the_parotids(planning_ct, regions):
    misled = tubarial_glands(MODEL, planning_ct, np.add(PLANNING_CT_MIDPOINT, (4, 10, -8)))
    for mask, other in zip(regions, misled.structures, strict=True):
        assert compare(mask, other.mask).dice > 0.85
