import pytest
import torch

from pipelines.contract import Code, Finding, Outcome, Result, Structure
from pipelines.submodels import attempt, joined
from tests.support.patients.scans import toy_image

EYE = Structure("Eye_L", toy_image() > 500)


def failing():
    yield EYE
    raise ValueError("no tile")


def test_a_part_that_fails_holds_the_set_and_one_that_skips_does_not():
    result = joined(
        attempt("a", lambda: Result([EYE], [Finding("Look.")])),
        attempt("b", lambda: Result(failing())),
        attempt("c", lambda: Result([EYE], [Finding("No head.", Outcome.SKIPPED)])),
    )
    assert [each.source for each in result.structures] == ["a"]
    said = "The structures of 'b' are missing, since it failed: ValueError: no tile."
    assert result.findings == [
        Finding("Look.", source="a"),
        Finding(said, Outcome.HELD, Code.PART_FAILED),
        Finding("No head.", source="c"),
    ]


def test_a_full_gpu_is_no_failure_of_the_part():
    def draw():
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        attempt("a", draw)
