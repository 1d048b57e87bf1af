import tomllib

import numpy as np
import pytest

from agent.common.structure_names import standard_name
from agent.config.structure_set import Template
from agent.dicom.structures.propagated_rois import sign_of_a_part
from agent.dicom.structures.rois import Roi
from agent.results.assembly import assemble
from pipelines.contract import Code, Result, Structure
from pipelines.imaging.geometry import cropped, on_grid, upright, volume_cm3
from pipelines.imaging.slice_numbers import SliceNumbers

GRID = upright(np.zeros((100, 60, 60), bool), (2, 2, 2), (0, 0, 0))
Z, Y, X = 2 * np.indices((100, 60, 60))
FROM_AXIS = np.hypot(X - 60, Y - 60)
STEM = (FROM_AXIS < 13) & (Z >= 100) & (Z < 156)
CORD = (FROM_AXIS < 5) & (Z < 180)
JAW = (abs(FROM_AXIS - 45) < 5) & (Y < 70) & (Z >= 60) & (Z < 130)
EYE = np.hypot(FROM_AXIS, Z - 100) < 12.5
PRV = '[derived.PRV]\nof = ["{}"]\nmargin_mm = 3'


def organ(name, mask, **options):
    return Structure(name, cropped(on_grid(mask, GRID)), **options)


def assembled(*structures, settings=""):
    template = Template.model_validate(tomllib.loads(settings))
    return assemble(Result(structures), template, {}, GRID)


def sent(*structures, settings=""):
    return {each.name: each for each in assembled(*structures, settings=settings).sent}


PARTS = {
    "lower third": ("Brainstem", STEM, Z < 118),
    "upper two thirds": ("Brainstem", STEM, Z >= 118),
    "gap in the middle": ("Brainstem", STEM, abs(Z - 128) > 6),
    "cord without its top": ("SpinalCord", CORD, Z < 160),
    "cord's upper half": ("SpinalCord", CORD, Z > 90),
    "one side of the jaw": ("Bone_Mandible", JAW, X > 60),
}


@pytest.mark.parametrize("case", PARTS)
def test_a_part_goes_marked_beside_the_models_whole_organ(case):
    name, whole, kept = PARTS[case]
    model, part = organ(name, whole, source="own"), organ(name, whole & kept, carried=True)
    found, alone = (sent(*each, settings=PRV.format(name)) for each in ([model, part], [model]))
    assert list(found) == [name, f"{name}_part", "PRV"]
    assert found[name].source == "own"
    assert found[f"{name}_part"].cut
    assert volume_cm3(found["PRV"].mask) == volume_cm3(alone["PRV"].mask)


def test_a_finding_names_the_part():
    result = assembled(organ("Brainstem", STEM), organ("Hirnstamm", STEM & (Z < 118), carried=True))
    about = {(each.code, each.structures) for each in result.findings}
    assert (Code.STRUCTURE_CUT, ("Brainstem_part",)) in about
    assert result.earlier_names == {"Brainstem_part": "Hirnstamm"}


STYLES = {
    "thinner": ("Brainstem", STEM, STEM & (FROM_AXIS < 9)),
    "wider": ("SpinalCord", CORD, (FROM_AXIS < 9) & (Z < 180)),
    "10 mm shorter": ("Brainstem", STEM, STEM & (Z >= 110)),
    "shifted by 4 mm": ("Brainstem", STEM, np.roll(STEM, (2, 2), (0, 1))),
}


@pytest.mark.parametrize("case", STYLES)
def test_a_whole_organ_in_another_style_replaces_the_models(case):
    name, models, clinicians = STYLES[case]
    (only,) = sent(organ(name, models), organ(name, clinicians, carried=True)).values()
    assert only.carried
    assert not only.cut


def test_a_clinicians_own_mark_is_believed():
    found = sent(organ("Brainstem", STEM), organ("Brainstem", STEM, carried=True, cut=True))
    assert list(found) == ["Brainstem", "Brainstem_part"]


def test_a_part_is_compared_with_the_model_that_the_site_prefers():
    short = STEM & (Z < 130)
    models = organ("Larynx", short, source="own"), organ("Larynx", STEM, source="imported")
    part = organ("Larynx", short, carried=True)
    assert list(sent(*models, part)) == ["Larynx"]
    found = sent(*models, part, settings='structures.source = { Larynx = "imported" }')
    assert found["Larynx"].source == "imported"


def test_a_models_organ_of_implausible_size_displaces_nothing():
    model = organ("Larynx", STEM, plausible_cm3=(5, 20))
    (only,) = sent(model, organ("Larynx", STEM & (Z < 130), carried=True)).values()
    assert only.carried


@pytest.mark.parametrize(("top", "is_cut"), [(106, True), (130, False)])
def test_an_organ_that_no_model_draws_is_marked_if_no_whole_one_is_so_small(top, is_cut):
    assert sent(organ("Larynx", STEM & (top > Z), carried=True))["Larynx"].cut == is_cut


def test_the_part_of_an_omitted_organ_is_omitted():
    drawn = organ("Brainstem", STEM), organ("Brainstem", STEM & (Z < 118), carried=True)
    settings = 'structures.omit = ["Brainstem"]\n' + PRV.format("Brainstem")
    assert list(sent(*drawn, settings=settings)) == ["PRV"]


def test_a_target_that_is_named_as_an_organ_is_no_part():
    found = sent(organ("Tongue", STEM), organ("Zunge", STEM & (Z < 118), carried=True, role="GTV"))
    assert not found["Zunge"].cut


@pytest.mark.parametrize(
    ("name", "mask", "is_cut"),
    [("Trachea", CORD, False), ("Trachea", CORD & (Z > 40), True), ("Lung_L", CORD, True)],
)
def test_what_the_earlier_scan_cut_is_marked_unless_it_is_a_tube_to_this_ones_end(
    name, mask, is_cut
):
    assert sent(organ(name, mask, carried=True, open_ended=True))[name].cut == is_cut


@pytest.mark.parametrize(
    ("name", "mask", "is_part"),
    [
        ("Eye_L", EYE, False),
        ("Eye_L", EYE & (Z < 100), True),
        ("Larynx", STEM, False),
        ("Larynx", STEM & (abs(Z - 128) > 6), True),
        ("Larynx", STEM | ((FROM_AXIS < 2) & (Z == 20)), False),
        ("Level II", STEM & (abs(Z - 128) > 6), False),
    ],
)
def test_its_own_shape_can_show_that_an_organ_is_a_part(name, mask, is_part):
    roi = Roi(name, standard_name(name), "")
    sign = sign_of_a_part(roi, on_grid(mask, GRID), SliceNumbers.of(GRID))
    assert bool(sign) == is_part
