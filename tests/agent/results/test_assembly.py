import tomllib

import numpy as np
import pytest

from agent.config.structure_set import Template
from agent.results.assembly import assemble
from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.imaging.geometry import at_corner, upright
from pipelines.quality import hold, outcome_of

GRID = upright(np.zeros((20, 30, 40), bool), (1, 1, 1), (0, 0, 0))


def box(name, x=10, source="own", z=8, depth=4, **options):
    mask = at_corner(np.full((depth or 1, 4, 4), bool(depth)), GRID, (x, 10, z))
    return Structure(name, mask, source=source, **options)


def made(structures, settings="", findings=()):
    template = Template.model_validate(tomllib.loads(settings))
    result = assemble(Result(structures, findings), template, {"osdli": "Parotid_L"}, GRID)
    said = " ".join(each.text for each in result.findings)
    return {each.name: each for each in result.sent}, outcome_of(result.findings), said


def doubt(source, *structures, code=Code.MODEL_UNPROVEN):
    """By default of a kind that holds the set, whatever it concerns."""
    return Finding("It is odd.", Outcome.HELD, code, source, structures)


RAI = 'structures.source = { Larynx = "rai" }'


@pytest.mark.parametrize(
    ("own", "rai", "settings", "source", "outcome"),
    [
        ({}, {}, "", "own", "released"),
        ({}, {}, RAI, "rai", "released"),
        ({"plausible_cm3": (5, 9)}, {}, RAI, "rai", "released"),
        ({}, {"depth": 0}, "", "own", "released"),
        ({}, {"depth": 0}, RAI, "own", "held"),
        ({"depth": 0}, {}, "", "rai", "held"),
        ({"depth": 0}, {"z": 0}, "", "rai", "released"),
        ({"main": True}, {"z": 0}, RAI, "rai", "held"),
    ],
)
def test_one_source_is_picked_and_a_lone_stand_in_is_held(own, rai, settings, source, outcome):
    sent, ruling, _ = made([box("Larynx", **own), box("Larynx", source="rai", **rai)], settings)
    assert [each.source for each in sent.values()] == [source]
    assert ruling == outcome


@pytest.mark.parametrize(
    ("depth", "settings", "source"),
    [(9, "", "neck"), (0, "", "own"), (9, 'structures.source = { SpinalCord = "own" }', "own")],
)
def test_a_cord_that_stops_short_yields_to_a_whole_one(depth, settings, source):
    cords = [box("SpinalCord", cut=True), box("SpinalCord", source="neck", depth=depth)]
    sent, ruling, _ = made(cords, settings)
    assert sent["SpinalCord"].source == source
    assert ruling == "released"


@pytest.mark.parametrize(
    ("finding", "settings", "stays"),
    [
        (doubt("own", "Larynx"), "", True),
        (doubt("own", "Larynx"), RAI, False),
        (doubt("rai", "Larynx"), "", False),
        (doubt("own", "Larynx", "Brain"), RAI, True),
        (doubt("own", "Larynx", code=Code.SIGNS_OF_SURGERY), RAI, True),
        (doubt("rai"), "", False),
        (doubt("rai", code=Code.INCOMPLETE_SCAN), "", True),
        (hold(Code.IMPLAUSIBLE, "Larynx and Brain lie oddly."), 'structures.omit = "Brain"', True),
        (doubt("rai"), RAI, True),
        (doubt("own", "Brain"), 'structures.omit = "brain"', False),
        (doubt("own", "Brain"), 'structures.omit = "Brain"\nderived.B.of = "Brain"', True),
        (doubt("rai", "Eye_L"), 'structures.omit = "Eye_L"', False),
        (hold(Code.PART_FAILED, "No Brain: it failed."), 'structures.omit = "Brain"', True),
    ],
)
def test_a_finding_goes_with_the_structures_that_it_concerns(finding, settings, stays):
    drawn = [box("Larynx"), box("Brain", 20), box("Larynx", source="rai")]
    _, outcome, said = made(drawn, settings, [finding])
    assert outcome == ("held" if stays else "released")
    assert said == (finding.text if stays else "")


@pytest.mark.parametrize(
    ("settings", "outcome"), [("", "held"), ('structures.omit = "Larynx"', "released")]
)
def test_a_model_that_found_nothing_still_has_its_say(settings, outcome):
    drawn = [box("Brain"), box("Larynx", source="rai", depth=0)]
    assert made(drawn, settings, [doubt("rai")])[1] == outcome


def test_a_clinicians_contours_replace_a_models_and_feed_the_derived_ones():
    carried = {"source": None, "carried": True}
    drawn = [box("External", z=0), box("Parotid_L"), box("Brain")]
    drawn += [box("OSD li", 20, **carried), box("CTV_High", 30, **carried)]
    settings = 'derived = { P.of = "Parotid_L", CTV_High = {}, PTV_High.of = "CTV_High" }'
    sent, _, said = made(drawn, settings, [doubt("own", "Parotid_L")])
    assert list(sent) == ["Brain", "External", "Parotid_L", "CTV_High", "P", "PTV_High"]
    assert said == ""
    assert [sent[name].mask.GetOrigin()[0] for name in ("P", "PTV_High")] == [20, 30]
    assert sent["PTV_High"].role == "PTV"


@pytest.mark.parametrize(
    ("recipe", "size", "is_cut", "note"),
    [
        ('of = "B"', (8, 8, 8), False, ""),
        ('of = ["Brain", "Larynx"]', (14, 4, 4), False, ""),
        ('of = "B", within = "Brain", minus = "Half"', (2, 4, 4), False, ""),
        ('of = "SpinalCord", margin_mm = 1', (6, 6, 20), False, ""),
        ('of = "Brain", margin_mm = 8', (20, 20, 20), True, "X is cut off"),
        ('of = "Lips"', (4, 4, 4), True, "X is incomplete, since part of Lips"),
        ('of = "Brain", minus = "Lips"', (4, 4, 4), True, "X is incomplete, since part of Lips"),
        ('of = "Brain", margin_mm = -3', (1, 1, 1), False, "X is empty"),
        ('of = ["Brain", "Eye_L"]', (1, 1, 1), False, "X is empty, since the set has no Eye_L"),
        ('of = "Brain", minus = "Eye_L"', (1, 1, 1), False, "X is empty, since the set has no"),
        ('of = "Brain", minus = "PTV"', (1, 1, 1), False, "X is empty, since PTV is empty"),
        ('of = "Brain", minus = ["Half", "Ring"]', (1, 1, 1), False, "since Ring is empty"),
        ('of = "PTV", margin_mm = 3', (1, 1, 1), False, "X is empty, since PTV is empty"),
        ('of = "Eye_L"', (1, 1, 1), False, "X is empty, since the set has no Eye_L"),
        ('of = "Brain", within = "Eye_L"', (1, 1, 1), False, "X is empty"),
    ],
)
def test_a_derived_structure(recipe, size, is_cut, note):
    drawn = [box("Brain"), box("Larynx", 20), box("Half", 12), box("Lips", z=0)]
    settings = f"""
        structures.omit = ["B", "Lips", "Ring"]
        [derived]
        X = {{ {recipe} }}
        B = {{ of = "Brain", margin_mm = 2 }}
        PTV = {{}}
        Ring = {{ of = "PTV", margin_mm = 5 }}"""
    sent, outcome, said = made([*drawn, box("SpinalCord", 30, z=0, depth=20)], settings)
    assert outcome == "released"
    assert note in said
    assert bool(said) == bool(note)
    assert [(e.mask.GetSize(), e.cut) for e in sent.values() if e.name == "X"] == [(size, is_cut)]
    assert sent.keys() & {"B", "Lips"} == set()
    assert not sent["SpinalCord"].cut


def test_the_body_has_its_type_whoever_draws_it():
    drawn = [box("External", role="EXTERNAL"), box("External", source="rai")]
    body = made(drawn, 'structures.source.External = "rai"')[0]["External"]
    assert body.source == "rai"
    assert body.role == "EXTERNAL"


def test_a_set_of_nothing_but_empty_rois_is_skipped():
    sent, outcome, _ = made([box("Brain")], 'structures.omit = "Brain"\nderived.PTV = {}')
    assert sent == {}
    assert outcome == "skipped"
