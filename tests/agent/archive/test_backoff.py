import pytest

from agent.archive.backoff import OUTAGE, Schedule


def test_the_waits_in_an_outage_double_until_they_reach_a_minute():
    waits = [OUTAGE.wait_after(tries) for tries in (1, 2, 3, 4, 5, 6, 7, 10_000)]
    assert waits == [2, 4, 8, 16, 32, 60, 60, 60]


def test_a_schedule_is_used_up_by_the_try_that_follows_its_last_wait():
    schedule = Schedule((1, 6))
    assert not schedule.is_used_up(2)
    assert schedule.is_used_up(3)


@pytest.mark.parametrize(("so_far", "wait"), [(0, 10), (25, 25), (500, 100)])
def test_a_wait_as_long_as_all_earlier_ones_stays_in_range(so_far, wait):
    assert Schedule((10, 100)).wait_as_long_as(so_far) == wait
