import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from agent.config.rules import Condition, Rule
from agent.inputs.facts import derive_facts
from tests.support.patients.scans import layout_of, series


@pytest.mark.parametrize(
    ("typed", "values", "holds"),
    [
        ("ct", ["CT"], True),
        (["MR", "PT"], ["CT"], False),
        ("*neck*", ["Head and Neck"], True),
        ("[a]", ["a"], False),
        (120, ["120.0"], True),
        (False, [False], True),
        (False, [], False),
        ({"none_of": "MIP"}, ["DERIVED", "MIP"], False),
        ({"none_of": ["MIP"]}, [], True),
        ({"at_least": 1, "at_most": 3}, ["3"], True),
        ({"at_most": 3}, ["thick"], False),
        ({"at_most": 3}, [], False),
        ({"present": False}, [], True),
    ],
)
def test_conditions(typed, values, holds):
    assert (not list(Condition.model_validate(typed).unmet(values))) == holds


scalars = st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
operators = st.sampled_from([*Condition.model_fields, "eval"])
tables = st.recursive(scalars, lambda x: st.lists(x, max_size=3) | st.dictionaries(operators, x))


@given(tables, st.lists(st.text(max_size=8), max_size=3))
def test_any_condition_is_refused_or_gives_reasons(typed, values):
    try:
        rule = Rule.model_validate({"pipeline": "ct", "when": {"StationName": typed}})
    except ValidationError:
        return
    assert all(line.startswith("StationName is") for line in rule.objections(lambda _: values))


@pytest.mark.parametrize(
    ("tags", "weighting"),
    [
        ({"EchoTime": 100, "RepetitionTime": 4000}, "T2"),
        ({"EchoTime": 80, "RepetitionTime": 5000, "InversionTime": 180}, "T2"),
        ({"EchoTime": 120, "RepetitionTime": 9000, "InversionTime": 2500}, "FLAIR"),
        ({"EchoTime": 70, "RepetitionTime": 4000, "ScanningSequence": ["SE", "EP"]}, "echo-planar"),
        ({"EchoTime": 9, "RepetitionTime": 550, "SeriesDescription": "T2"}, "T1"),
        ({}, None),
    ],
)
def test_weighting_follows_the_physics(tmp_path, tags, weighting):
    facts = derive_facts(layout_of(series(modality="MR", **tags), tmp_path))
    assert facts.get("weighting") == weighting
