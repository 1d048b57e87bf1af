"""Finding entries of the trail, and reading them."""

import json
import time
from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.archive import audit
from agent.reports.listings.audit import sought_by, trail_of
from agent.reports.listings.audit_wording import PHRASES, gist_of_entry

ENTRIES = (
    (audit.SIGNED_IN, "console user rita", {"host": "127.0.0.1"}),
    (audit.SIGN_IN_FAILED, "host 127.0.0.1", {"user": "rita"}),
    (audit.ACCOUNT_CHANGED, "user root", {"new_password_for": "rita"}),
    (audit.SIGNED_IN, "directory user marita", {}),
    (audit.SIGNED_IN, "directory user Özge_k", {}),
    (audit.NOT_STORED, "peer scanner", {"reason": 'It says rita", "patient": and "user": "rita"'}),
    (audit.STARTED, audit.NODE, {}),
)
OF_USER = {
    **{typed: [1, 2, 3] for typed in ("rita", " RITA ")},
    **{typed: [5] for typed in ("özge_k", "Özge_k")},
    **{typed: [] for typed in ("rit", "%", "r_ta", '"', "\\", "\0")},
    "console user rita": [1],
    "root": [3],
    "scanner": [6],
    "contourd": [7],
}


def numbers(site, typed="", user=""):
    with site.archive.reading() as db:
        rows = db.execute(trail_of(db, sought_by(db, typed, user)))
        return sorted(entry.number for entry, *_ in rows)


def test_a_users_entries_are_found_by_their_whole_name(any_site, contourd):
    for event, actor, details in ENTRIES:
        audit.note(any_site.archive, event, actor, **details)
    assert {typed: numbers(any_site, user=typed) for typed in OF_USER} == OF_USER
    assert numbers(any_site, "marita") == [4]
    listed = json.loads(contourd("audit", "--user", "rita", "--json")[1])
    assert [each["number"] for each in listed] == [1, 2, 3]
    assert listed[2]["details"] == {"new_password_for": "rita"}


def test_a_day_finds_the_entries_from_local_midnight_to_midnight(site, monkeypatch):
    times = ("14T18:29:59.999", "14T18:30:00.000", "15T18:29:59.999", "15T18:30:00.000")
    stamps = iter(datetime.fromisoformat(f"2026-03-{each}+00:00") for each in times)

    class Stepped(datetime):
        @classmethod
        def now(cls, zone=UTC):
            return next(stamps)

    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "IST-5:30")
            time.tzset()
            patch.setattr(audit, "datetime", Stepped)
            for _ in times:
                audit.note(site.archive, audit.STARTED, "user test")
            assert numbers(site, f"{date(2026, 3, 15)}") == [2, 3]
    finally:
        time.tzset()


def gist(details):
    return gist_of_entry(audit.Entry(**audit.fields_of(1, audit.VIEWED, "", None, details)))


@pytest.mark.parametrize(
    ("details", "words"),
    [
        ({"objects": {"new": 12, "already held": 1}}, "objects: 12 new, 1 already held"),
        (
            {"job": 3, "destination": "tps", "objects": {"RTSTRUCT": "1.2", "SR": "1.3"}},
            "job 3 · destination tps · RTSTRUCT, SR",
        ),
        (
            {"outcome": "held", "seconds": {"load": 1, "pipeline": 2.04}, "draws_on": "ct"},
            "held · took 3.0 s",
        ),
        (
            {"structures": {"A": "edited", "B": "accepted", "C": "edited"}},
            "edited: A, C; accepted: B",
        ),
        ({"patients": 2, "keys": ["a1", "b2"]}, "2 patients"),
        ({"entries": 0, "labels": False, "models": []}, "0 entries"),
        ({"some_later_key": [True, 1.5]}, "some later key: yes, 1.5"),
    ],
)
def test_details_are_shown_in_words(details, words):
    assert gist(details) == words


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda each: (
        st.lists(each, max_size=2) | st.dictionaries(st.text(max_size=4), each, max_size=2)
    ),
    max_leaves=4,
)


@given(values)
def test_no_value_under_any_key_stops_the_trail_from_being_shown(value):
    assert isinstance(gist(dict.fromkeys(PHRASES, value)), str)
