import numpy as np
import pytest

from agent.common.structure_names import standard_name
from pipelines.contract import Code, Outcome
from pipelines.imaging.geometry import cropped, on_grid, upright
from pipelines.imported.organs import organs_of
from pipelines.imported.tidy import appraise
from pipelines.quality import inspect
from pipelines.quality.head import Head

CT = upright(np.zeros((20, 110, 50), np.float32), (1, 1, 2.5), (0, -100, 40))
Z, Y, X = np.indices((20, 110, 50)) * np.reshape([2.5, 1, 1], (3, 1, 1, 1))
FROM_AXIS = np.hypot(X - 25, Z - 25)
EYE = np.hypot(FROM_AXIS, Y - 20) < 12
NERVE = (FROM_AXIS < 2.6) & (Y >= 32) & (Y < 76)


def chiasm(front):
    return (FROM_AXIS < 5) & (front <= Y) & (front + 5 > Y)


def judged(nerve, **others):
    masks = {"OpticNrv_L": nerve, "Eye_L": EYE, **others}
    organs = organs_of(dict.fromkeys(masks, (1,)), standard_name, {})
    drawn = [(organ, cropped(on_grid(masks[organ.name], CT))) for organ in organs]
    return inspect(appraise("toy", drawn, Head(CT, np.zeros(3), {})), CT)


SHORT = {
    "in pieces": (NERVE & (abs(Y - 55) > 2), {}),
    "ends at the apex": (NERVE & (Y < 60), {}),
    "begins behind the eye": (NERVE & (Y > 38), {}),
    "misses the chiasm": (NERVE, {"OpticChiasm": chiasm(85)}),
}


@pytest.mark.parametrize("case", SHORT)
def test_a_nerve_that_is_not_whole_is_marked_and_holds_nothing(case):
    nerve, others = SHORT[case]
    result = judged(nerve, **others)
    assert result.structures[0].cut
    assert [each.code for each in result.findings] == [Code.STRUCTURE_CUT]
    assert result.findings[0].outcome is Outcome.RELEASED


def test_a_whole_nerve_is_not_marked():
    assert not judged(NERVE).structures[0].cut


def test_a_short_nerve_that_joins_eye_and_chiasm_is_whole():
    assert not judged(NERVE & (Y < 64), OpticChiasm=chiasm(64)).structures[0].cut


def test_a_stub_stays_in_doubt():
    assert [each.code for each in judged(NERVE & (Y < 38)).findings] == [Code.IMPLAUSIBLE]
