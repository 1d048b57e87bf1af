from dataclasses import replace

import numpy as np
import pytest

from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.imaging.geometry import upright
from pipelines.quality import inspect, outcome_of
from tests.support.findings import concerns_of


def box(name, x, slices=slice(2, 8), **options):
    """0.125 cm3 for each slice and column: 3 cm3 unless it is changed."""
    array = np.zeros((10, 7, 20), bool)
    array[slices, 1:6, x : x + 4] = True
    return Structure(name, upright(array, (5, 5, 1), (0, 0, 0)), **{"main": True} | options)


RIGHT = box("Gland_R", 2)


@pytest.mark.parametrize(
    ("left", "outcome", "said"),
    [
        (box("Gland_L", 12, plausible_cm3=(2, 4)), "released", ""),
        (box("Gland_L", 1), "held", "Gland_L lies to the patient's right"),
        (box("Gland_L", 12, plausible_cm3=(4, 9)), "held", "is 3.0 cm3; 4 to 9 is expected"),
        (box("Gland_L", 12, slice(2, 4)), "held", "Gland_L (1.0 cm3) is under half"),
    ],
)
def test_the_gate(left, outcome, said):
    findings = inspect(Result([left, RIGHT])).findings
    assert outcome_of(findings) == outcome
    assert said in "".join(finding.text for finding in findings)


@pytest.mark.parametrize(
    ("left", "outcome", "code"),
    [
        (box("Gland_L", 12, slice(4, 10)), "held", Code.STRUCTURE_CUT),
        (box("Gland_L", 16), "held", Code.STRUCTURE_CUT),
        (box("Gland_L", 12, slice(0)), "held", Code.STRUCTURE_MISSING),
        (box("Gland_L", 12, slice(0), main=False), "released", Code.STRUCTURE_MISSING),
        (
            box("Gland_L", 12, slice(1), main=False, plausible_cm3=(2, 4)),
            "released",
            Code.STRUCTURE_CUT,
        ),
    ],
)
def test_a_structure_that_is_cut_or_missing(left, outcome, code):
    findings = inspect(Result([left, RIGHT])).findings
    assert outcome_of(findings) == outcome
    assert (code, ("Gland_L",)) in concerns_of(findings)


def test_a_volume_just_outside_its_range_is_not_rounded_into_it():
    gland = Structure("Gland", upright(np.pad(np.ones((4, 4, 6), bool), 1), (1, 1, 1), (0, 0, 0)))
    (finding,) = inspect(Result([replace(gland, plausible_cm3=(0.1, 1.7))])).findings
    assert finding.text == "Gland is 0.096 cm3; 0.1 to 1.7 is expected."


def test_a_skipped_result_keeps_no_structure():
    assert not inspect(Result([RIGHT], [Finding("no", Outcome.SKIPPED)])).structures
