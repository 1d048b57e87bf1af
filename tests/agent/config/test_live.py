import pytest

from agent.config.live import LiveConfig
from agent.demo.scanner import transmit
from agent.dicom.write.synthetic import new_study
from tests.support import wait_until
from tests.support.patients.scans import series
from tests.support.running import address, get, metrics, running


def test_a_running_node_takes_up_new_rules_and_keeps_them_over_a_bad_file(site, tps):
    with running(site):
        site.configure(rule='release = "review"')
        wait_until(lambda: "rules reloaded" in site.events() and get(site, "/healthz"))
        site.path.write_text(site.path.read_text().replace('"review"', '"auto'))
        wait_until(lambda: not metrics(site)["contourd_settings_in_force"])
        transmit(series(study=new_study("P2")), address(site))
        wait_until(lambda: site.states() == ["held"])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: "",
        lambda text: text.replace('"toy"', '"absent"'),
        lambda text: (
            text.replace('release = "review"', 'destinations = ["new"]')
            + '[folders.new]\npath = "x"\nsend = ["SR"]'
        ),
    ],
    ids=["emptied", "an unknown pipeline", "a destination that is not running"],
)
def test_a_file_that_is_valid_toml_can_still_be_turned_down(site, spoil):
    site.configure(rule='release = "review"')
    live = LiveConfig(site.path)
    site.path.write_text(spoil(site.path.read_text()))
    for _ in range(2):
        live.look()
    assert live.config == site.config
    assert "old rules stay" in live.problem


def test_other_changes_wait_for_a_restart(site):
    live = LiveConfig(site.path)
    site.configure(rule="enabled = false", scanner="rules = []", quiet=99)
    live.look()
    assert live.config.rules["planning-ct"].enabled  # it may be half written
    live.look()
    assert not live.config.rules["planning-ct"].enabled
    assert live.config.peers["scanner"].rules == ()
    assert live.config.listen.quiet_seconds == 0.3
    assert "need a restart" in live.problem


def test_past_series_can_be_put_to_new_rules(site, contourd):
    site.configure(rule="enabled = false")
    site.take(series())
    site.configure()
    contourd("series", "--patient", "P1", "--again")
    site.work()
    assert site.states() == ["sending"]
