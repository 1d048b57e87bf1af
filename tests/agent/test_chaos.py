import pytest

from tests.support.chaos import FAULTS, Chaos

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_under_random_faults_every_series_ends_in_one_result_or_one_reason(site):
    """One round of faults, so that on a slow machine no job uses up its restarts."""
    site.configure(quiet=1)
    chaos = Chaos(site, count=28, senders=8, pause=1.5, calm=(0.3, 1.5))
    ends = chaos.run()
    assert [end for end in ends if end.startswith("wrong")] == [], "\n".join(chaos.wrongs)
    assert ends.total() == 20
    assert ends["one result"] >= 12 - len(chaos.spoilt)
    assert ends["one result, with the right review and figures"] >= 2 - len(chaos.spoilt)
    assert set(FAULTS) <= set(chaos.faults)
