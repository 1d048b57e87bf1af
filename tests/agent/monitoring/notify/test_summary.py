import time
from datetime import datetime

import pytest
import toy

from agent.config.notify import Notify
from agent.dicom.write.synthetic import new_study
from agent.monitoring.notify.summary import is_due, start_of_first
from tests.support.patients.scans import series, toy_image

pytestmark = pytest.mark.usefixtures("berlin")


def stamp(local):
    return datetime.fromisoformat(local).timestamp()


def summaries(monkeypatch, at, *runs):
    """When summaries go, if the node runs from the first time of each pair to the second."""
    settings = Notify(summary_at=at, chat={"physics": {"url_file": "url"}})
    sent, last = [], None
    for start, end in runs:
        for now in range(int(stamp(start)), int(stamp(end)), 600):
            monkeypatch.setattr(time, "time", lambda now=now: now)
            last = last or start_of_first(settings)
            if is_due(settings, last):
                sent.append(f"{datetime.fromtimestamp(now):%d %H:%M}")
                last = now
    return sent


@pytest.mark.parametrize(
    ("at", "start", "end", "expected"),
    [
        ("07:00", "2027-03-27", "2027-03-30", ["27 07:00", "28 07:00", "29 07:00"]),
        ("02:30", "2027-03-27", "2027-03-30", ["27 02:30", "28 03:00", "29 02:30"]),
        ("07:00", "2027-10-30", "2027-11-02", ["30 07:00", "31 07:00", "01 07:00"]),
        ("02:30", "2027-10-30", "2027-11-02", ["30 02:30", "31 02:30", "01 02:30"]),
        ("00:00", "2027-10-30", "2027-11-02", ["31 00:00", "01 00:00"]),
    ],
)
def test_there_is_one_a_day_when_the_clocks_change(monkeypatch, at, start, end, expected):
    assert summaries(monkeypatch, at, (start, end)) == expected


def test_one_that_was_missed_is_made_up_for_on_the_same_day_alone(monkeypatch):
    runs = [
        ("2027-01-04 12:00", "2027-01-05 06:00"),
        ("2027-01-05 15:00", "2027-01-05 16:00"),
        ("2027-01-09 06:00", "2027-01-09 23:00"),
    ]
    assert summaries(monkeypatch, "07:00", *runs) == ["05 15:00", "09 07:00"]


def test_a_clock_that_was_once_far_ahead_silences_nothing(monkeypatch):
    runs = [("2037-01-04 06:00", "2037-01-04 08:00"), ("2027-01-04 06:00", "2027-01-05 08:00")]
    assert summaries(monkeypatch, "07:00", *runs) == ["04 07:00", "04 07:00", "05 07:00"]


def test_it_says_what_waits_and_what_was_done_and_no_restart_repeats_it(site, telling, mail):
    telling.clocks.step(stamp("2027-01-04 12:00:10") - time.time())
    settings = f'[notify]\nconsole_url = "https://node"\n{mail.settings(topics="summary")}'
    telling.start(settings)
    for number, image in enumerate((toy_image(cut=True), toy_image(toy.RAISE), toy_image())):
        site.take(series(image, new_study(f"P{number}")))
    telling.try_to_deliver()
    telling.turn(after_minutes=18 * 60)
    assert mail.subjects() == []
    telling.turn(after_minutes=61)
    telling.start(settings)
    assert mail.subjects() == ["summary of 2027-01-05, 1 job is held for review"]
    assert list(filter(None, mail.mails[0].get_content().splitlines())) == [
        "1 job is held for review. The longest wait is 19 hours.",
        "https://node/jobs?state=held",
        "1 job has failed.",
        "https://node/jobs?state=failed&no_pulled=1",
        "Results are not reaching tps. 1 result has waited for 19 hours.",
        "https://node/",
        "Since 2027-01-04 12:00, the node has finished 3 jobs: 1 failed, 1 held, 1 released.",
        "The node's disk has 500.0 GB free.",
        "https://node/",
    ]


def test_it_comes_on_a_quiet_day_too(telling, mail):
    telling.clocks.step(stamp("2027-01-04 06:00") - time.time())
    telling.start(mail.settings())
    telling.turn(after_minutes=61)
    assert mail.subjects() == ["summary of 2027-01-04, nothing needs attention"]
    assert "finished no job. No image has arrived." in mail.text


def test_it_gives_no_all_clear_while_the_node_itself_is_in_trouble(site, telling, mail):
    telling.start(f'[notify]\nsummary_at = "00:00"\n{mail.settings()}')
    telling.has_complaints = True
    telling.turn(after_minutes=25 * 60)
    telling.has_complaints = False
    site.receive(series())
    site.route()
    telling.turn(after_minutes=25 * 60)
    assert [each.split(", ")[1] for each in mail.subjects()] == ["something needs attention"] * 2
    assert "a warning about the node" in mail.mails[0].get_content()
    assert "1 job is still in the queue." in mail.mails[1].get_content()
