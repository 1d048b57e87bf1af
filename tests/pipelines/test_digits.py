import pytest

from pipelines.digits import beside, percent_beside


@pytest.mark.parametrize(
    ("value", "shown"), [(0.096, "0.096"), (0.06, "0.06"), (1.7004, "1.7004"), (3.14, "3.1")]
)
def test_a_figure_shows_which_side_of_its_limits_it_lies_on(value, shown):
    assert beside(value, 0.1, 1.7, decimals=1) == shown


def test_so_does_a_share():
    assert percent_beside(0.0204, 0.02) == "2.04%"
