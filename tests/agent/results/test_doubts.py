"""What a doubt means for the set: it holds it, or it empties one ROI."""

import tomllib

import pytest

from agent.config.structure_set import Template
from agent.results.assembly import assemble
from pipelines.contract import Code, Finding, Outcome, Result
from pipelines.imaging.geometry import volume_cm3
from pipelines.quality import hold, outcome_of
from pipelines.quality.unlisted import with_structures_listed
from tests.agent.results.test_assembly import GRID, box, doubt

TOO_SMALL = {"plausible_cm3": (5, 9)}
ODD = Code.IMPLAUSIBLE


def assembled(structures, findings=(), settings=""):
    """Beside a sound brain, by a model of its own."""
    drawn = Result([box("Brain", source="head"), *structures], findings)
    return assemble(drawn, Template.model_validate(tomllib.loads(settings)), {}, GRID)


def empties(result):
    return [each.name for each in result.sent if not volume_cm3(each.mask)]


@pytest.mark.parametrize(
    ("structures", "findings"),
    [
        ([box("Lens_L", **TOO_SMALL)], []),
        ([box("Lens_L", z=0, baseline_cm3=1)], [doubt("own", "Lens_L", code=ODD)]),
        ([box("Lens_L", depth=0)], [doubt("own", "Lens_L", code=ODD)]),
        ([box("Lens_L", 20, depth=1), box("Lens_R")], []),
        ([box("Lens_L", depth=0), box("Lens_L", source="rai")], []),
    ],
)
def test_a_doubt_about_one_structure_empties_it_and_the_set_goes_out(structures, findings):
    result = assembled(structures, findings)
    (finding,) = result.findings
    (lens,) = (each for each in result.sent if each.name == "Lens_L")
    assert empties(result) == ["Lens_L"]
    assert finding.outcome is Outcome.RELEASED
    assert finding.code is Code.LEFT_EMPTY
    assert finding.structures == ("Lens_L",)
    assert not lens.cut
    assert lens.baseline_cm3 is None


def test_what_is_derived_from_an_emptied_structure_is_empty_too():
    settings = 'derived.Lens_PRV = { of = "Lens_L", margin_mm = 2 }'
    assert empties(assembled([box("Lens_L", **TOO_SMALL)], [], settings)) == ["Lens_L", "Lens_PRV"]


@pytest.mark.parametrize(
    ("structures", "findings"),
    [
        *(([box(name, **TOO_SMALL)], []) for name in ("Parotid_R", "Brainstem", "SpinalCord")),
        ([box("External", **TOO_SMALL)], []),
        ([box("SpinalCord", depth=0)], []),
        ([box("GTVp", main=True, **TOO_SMALL)], []),
        ([box("GTVp", carried=True, **TOO_SMALL)], []),
        ([box("Lens_L"), box("Lens_R", 20)], []),
        ([box("Lens_L")], [doubt("own", code=ODD)]),
        ([box("Lens_L")], [doubt("own", "Lens_L", code=Code.SIGNS_OF_SURGERY)]),
        ([box("Lens_L")], [doubt("own", "No such name", code=ODD)]),
        ([box("Lens_L"), box("Brainstem")], [doubt("own", "Lens_L", "Brainstem", code=ODD)]),
        ([*(box(name, **TOO_SMALL) for name in "ABC"), box("D")], []),
        ([box("Lens_L", **TOO_SMALL)], [hold(ODD, "It is odd.", "Brain")]),
    ],
)
def test_any_other_doubt_holds_the_set_with_its_outlines(structures, findings):
    result = assembled(structures, findings)
    assert outcome_of(result.findings) is Outcome.HELD
    assert empties(result) == []


def test_a_scan_may_end_in_the_brainstem():
    assert outcome_of(assembled([box("Brainstem", z=0)]).findings) is Outcome.RELEASED


@pytest.mark.parametrize(
    ("settings", "empty"), [("", []), ('structures.source.Lips = "own"', ["Lips"])]
)
def test_a_doubted_organ_yields_to_a_sound_one_unless_the_site_chose_it(settings, empty):
    result = assembled([box("Lips", **TOO_SMALL), box("Lips", source="rai")], [], settings)
    assert empties(result) == empty
    assert outcome_of(result.findings) is Outcome.RELEASED


def test_a_cord_that_was_lost_holds_the_set_though_a_head_model_drew_its_top():
    cords = [box("SpinalCord", cut=True), box("SpinalCord", source="neck", cut=True)]
    result = assembled(cords, [doubt("neck", "SpinalCord", code=Code.STRUCTURE_CUT)])
    assert outcome_of(result.findings) is Outcome.HELD


@pytest.mark.parametrize(
    ("listed", "settings", "outcome"),
    [
        ((), "", "held"),
        ((), 'structures.omit = "Bones"', "released"),
        (("Bones",), "", "released"),
    ],
)
def test_a_plugins_doubt_that_only_names_a_structure_holds_the_set(listed, settings, outcome):
    finding = Finding("Bones has metal.", Outcome.HELD, structures=listed)
    part = with_structures_listed(Result([box("Bones")], [finding]), is_joining=True)
    assert outcome_of(assembled(part.structures, part.findings, settings).findings) == outcome
