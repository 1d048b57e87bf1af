from tests.support.chaos import FAULTS, Chaos


def test_under_random_faults_every_series_ends_in_one_result_or_one_reason(site):
    site.configure(quiet=6)
    chaos = Chaos(site, count=20, senders=8, pause=2, calm=(0.5, 3))
    ends = chaos.run()
    assert [end for end in ends if end.startswith("wrong")] == []
    assert (ends.total(), ends["one result"] >= 14 - len(chaos.spoilt)) == (20, True)
    assert set(FAULTS) <= set(chaos.faults)
