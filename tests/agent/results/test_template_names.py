import tomllib

import numpy as np
import pytest

from agent.archive.tables.json_types import CARRIED, StructureSummary
from agent.common.structure_names import colour_of, standard_name
from agent.config.structure_set import Template
from agent.reports.listings.jobs import volume_of
from agent.results.assembly import assemble
from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.imaging.geometry import at_corner, nothing_on, upright
from pipelines.quality import outcome_of

GRID = upright(np.zeros((20, 20, 20), bool), (5, 5, 5), (0, 0, 0))
CUBE = at_corner(np.ones((7, 7, 7), bool), GRID, (5, 5, 5))
GREY = (9, 9, 9)


def carried(name, **options):
    return Structure(name, CUBE, carried=True, source="re-planning", colour=GREY, **options)


def drawn(name, mask=CUBE, source="own"):
    return Structure(name, mask, source=source)


def assembled(*structures, settings="", findings=()):
    template = Template.model_validate(tomllib.loads(settings))
    return assemble(Result(structures, findings), template, {"osdli": "Parotid_L"}, GRID)


@pytest.mark.parametrize(
    ("typed", "settings", "name"),
    [
        ("Parotid (L)", "", "Parotid_L"),
        ("OSD li", "", "Parotid_L"),
        ("Mandibule", "", "Bone_Mandible"),
        ("Mouth/CaviteOral", "[derived.Cavity_Oral]", "Cavity_Oral"),
        ("Mundhöhle", "[derived.OralCavity]", "OralCavity"),
        ("level II", "[derived.Level_II]", "Level_II"),
        ("Myelon", '[derived.Cord]\nof = "Brain"\n[structures]\nomit = "Cord"', "SpinalCord"),
    ],
)
def test_a_carried_organ_takes_the_templates_name_and_fills_its_empty_roi(typed, settings, name):
    result = assembled(carried(typed), settings=settings)
    (organ,) = result.sent
    assert organ.name == name
    assert organ.carried
    assert organ.colour == colour_of(name)
    assert result.earlier_names == {name: typed}


def test_it_takes_the_name_of_a_models_organ_that_the_table_lacks():
    (organ,) = assembled(drawn("Clavicle_L"), carried("clavicle l")).sent
    assert organ.name == "Clavicle_L"
    assert organ.carried


@pytest.mark.parametrize("filler", [carried("Kehlkopf"), drawn("Larynx")])
def test_whatever_fills_an_empty_roi_takes_its_colour_and_type(filler):
    settings = 'derived.Larynx = { colour = [1, 2, 3], type = "AVOIDANCE" }'
    (organ,) = assembled(filler, settings=settings).sent
    assert organ.colour == (1, 2, 3)
    assert organ.role == "AVOIDANCE"


@pytest.mark.parametrize("structure", [carried("GTV T", role="GTV"), carried("Flap")])
def test_a_target_and_an_unknown_organ_keep_their_name_and_colour(structure):
    sent = assembled(structure, settings="derived.GTVp.colour = [1, 2, 3]").sent[0]
    assert sent.name == structure.name
    assert sent.colour == GREY


@pytest.mark.parametrize(
    "structures",
    [
        (carried("Parotis li"), carried("Lt Parotid")),
        (carried("Parotid_L"), carried("Lt Parotid")),
        (carried("Tongue", role="GTV"), carried("Zunge")),
    ],
)
def test_no_two_contours_get_one_name(structures):
    assert [each.name for each in assembled(*structures).sent] == [e.name for e in structures]


def test_a_finding_follows_the_new_name():
    folds = Finding("It folds.", Outcome.HELD, Code.CARRIED, "re-planning", ("Kehlkopf",))
    (finding,) = assembled(carried("Kehlkopf"), findings=[folds]).findings
    assert finding.structures == ("Larynx",)


def test_an_empty_roi_does_not_hide_that_a_model_found_nothing():
    doubt = Finding("It found none.", Outcome.HELD, Code.IMPLAUSIBLE, "rai")
    structures = drawn("Brain"), drawn("Larynx", nothing_on(GRID), "rai")
    result = assembled(*structures, settings="[derived.Larynx]", findings=[doubt])
    assert outcome_of(result.findings) is Outcome.HELD


@pytest.mark.parametrize("typed", ["Larynx/Pharynx", "Lips/Chin", "Parotid L/Parotide D", "/"])
def test_a_name_whose_halves_differ_is_no_organ(typed):
    assert standard_name(typed) is None


@pytest.mark.parametrize(
    ("role", "source", "shown"),
    [
        ("GTV", CARRIED, "8.0 cm3"),
        ("CTV", CARRIED, "8.0 cm3"),
        ("ORGAN", CARRIED, "8.0 cm3 (-20%)"),
    ],
)
def test_a_carried_targets_change_is_not_shown(role, source, shown):
    summary = StructureSummary(
        name="A", role=role, cut=False, cm3=8, baseline_cm3=10, source=source
    )
    assert volume_of(summary) == shown
