from tests.support.chaos import FAULTS, Chaos


def test_under_random_faults_every_series_ends_in_one_result_or_one_reason(site):
    site.configure(quiet=6)
    chaos = Chaos(site, count=20, senders=8, pause=2)
    assert chaos.run() == {
        "one result": 16,
        "a stated reason: skipped": 2,
        "a stated reason: unusable": 2,
    }
    assert set(FAULTS) <= set(chaos.faults)
