from pathlib import Path

import pytest

from agent.config.node import Limits
from agent.config.notify import Notify
from agent.delivery.pauses import set_paused
from agent.demo.tps import PlanningSystem
from agent.monitoring.notify.summary import STUCK_SECONDS
from agent.monitoring.notify.troubles import disk_news
from tests.support.patients.scans import series

SETTINGS = Notify(chat={"physics": {"url_file": "url"}})
DOWN = "results are not reaching tps"


@pytest.fixture
def failing(site, telling, mail):
    """A result waits, and the first try has failed. Returns the settings."""
    settings = mail.settings(topics="destinations")
    telling.start(settings)
    site.take(series())
    telling.try_to_deliver()
    return settings


def test_a_destination_that_stays_down_is_told_once_and_so_is_its_return(
    site, telling, mail, failing, tmp_path
):
    telling.turn(after_minutes=14)
    assert mail.subjects() == []
    telling.turn(after_minutes=1)
    assert "1 result has waited for 15 minutes." in mail.text
    telling.turn(after_minutes=60)
    telling.start(failing)
    assert mail.subjects() == [DOWN]
    with PlanningSystem(tmp_path / "tps", site.tps_port):
        site.deliver()
    for _ in range(2):
        telling.turn(after_minutes=5)
    assert mail.subjects() == [DOWN, "results are reaching tps again"]


def test_a_pause_is_no_outage_and_neither_it_nor_a_cancel_is_a_return(site, telling, mail, failing):
    for is_paused, subjects in ((True, []), (False, [DOWN]), (True, [DOWN])):
        set_paused(site.archive, site.config, "tps", is_paused, "user test")
        telling.turn(after_minutes=20)
        assert mail.subjects() == subjects
    site.actions.cancel(1)
    telling.turn()
    assert mail.subjects() == [DOWN, "the results for tps are no longer being sent"]


@pytest.mark.parametrize(
    ("readings", "headlines"),
    [
        ([100, 22], []),
        ([21.9, 22.5, 21, 23.9, 3, 2], ["the disk is filling"]),
        ([21, 24], ["the disk is filling", "the disk has room again"]),
        ([1.9, 2.1, 1.9, 3.9], ["the disk is full, and images are refused"]),
        ([1, 100], ["the disk is full, and images are refused", "the disk has room again"]),
        (
            [10, 1, 4],
            [
                "the disk is filling",
                "the disk is full, and images are refused",
                "images are taken again",
            ],
        ),
    ],
)
def test_a_disk_at_a_limit_is_told_once(readings, headlines):
    told, heard = {}, []
    for free_gb in readings:
        news, told = disk_news(free_gb, Limits(), SETTINGS, told)
        heard += [each.headline for each in news]
    assert heard == headlines


def test_the_defaults_are_those_of_the_alert_rules():
    rules = (Path(__file__).parents[4] / "deploy" / "alerts.yml").read_text()
    assert f"contourd_disk_floor_bytes + {SETTINGS.disk_margin_gb:g}e9" in rules
    assert f"contourd_outbox_oldest_seconds > {60 * SETTINGS.down_minutes:g} " in rules
    assert f"contourd_oldest_job_seconds > {STUCK_SECONDS}\n" in rules
