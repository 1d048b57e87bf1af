from types import SimpleNamespace

import pytest

from agent.archive.states import Purpose
from agent.config.live import with_rules_of
from agent.config.loading import load_config
from agent.config.schema import ConfigError
from agent.routing.matching import matches_of

SETTINGS = """
peers.scanner = { ae_title = "SCANNER", host = "127.0.0.1" }
structures.omit = "Esophagus"
derived.PTV_High = {}
templates.larynx = { omit = "Brain", derived.Glottis = {} }
[rules.planning-ct]
release = "review"
[rules.larynx]
instead_of = "planning-ct"
when.ProtocolName = "*larynx*"
template = "larynx"
[rules.contrast]
instead_of = "planning-ct"
when.ProtocolName = "*contrast*"
"""
CT = {"Modality": "CT", "plane": "axial", "slices": 90, "hounsfield": True}


@pytest.fixture
def loaded(tmp_path):
    def load(text=SETTINGS):
        (tmp_path / "c.toml").write_text(text)
        return load_config(tmp_path / "c.toml")

    return load


def test_a_named_template_takes_the_place_of_the_sites_whole(loaded):
    template = loaded().template_named("larynx")
    assert template.structures.omit == ("Brain",)
    assert list(template.derived) == ["Glottis"]
    assert list(loaded().template_named(None).derived) == ["PTV_High"]


def test_a_rule_has_the_keys_of_the_one_that_it_runs_instead_of(loaded):
    rules = loaded().rules
    assert rules["larynx"].release == "review"
    assert rules["larynx"].when.keys() == {*rules["planning-ct"].when, "ProtocolName"}


@pytest.mark.parametrize(
    ("facts", "rules"),
    [
        ({"ProtocolName": "RT Larynx"}, ["larynx"]),
        ({"ProtocolName": "Larynx with contrast"}, ["larynx"]),
        ({"ProtocolName": "Neck with contrast"}, ["contrast"]),
        ({"ProtocolName": "Neck"}, ["planning-ct"]),
        ({"ProtocolName": "RT Larynx", "cone_beam": True}, []),
    ],
)
def test_one_rule_takes_a_scan(loaded, facts, rules):
    series = SimpleNamespace(purpose=Purpose.COHORT)
    matches = matches_of(series, lambda name: [(CT | facts).get(name, False)], loaded())
    assert [each.rule for each in matches if not each.mismatch] == rules


def test_a_changed_template_counts_at_once(loaded):
    changed = with_rules_of(loaded(SETTINGS.replace("Glottis", "Lips")), loaded())
    assert list(changed.template_named("larynx").derived) == ["Lips"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('template = "larynx"', 'template = "larinx"', "Did you mean `larynx`"),
        ('omit = "Brain"', 'omit = "Mandible"', "templates.larynx.omit: .* `Bone_Mandible`"),
        ("Glottis = {}", 'A.of = "A"', "templates.larynx.derived: there is a cycle"),
        ('_of = "planning-ct"', '_of = "planing-ct"', "Did you mean `planning-ct`"),
        ('_of = "planning-ct"', '_of = "contrast"', "has an `instead_of` itself"),
        ('_of = "planning-ct"', '_of = "review"', "for a rule with a `pipeline`"),
    ],
)
def test_a_fault_is_named(loaded, old, new, message):
    with pytest.raises(ConfigError, match=message):
        loaded(SETTINGS.replace(old, new))
