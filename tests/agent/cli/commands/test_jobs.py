import pytest

from agent.cli.commands.jobs import app
from agent.dicom.write.synthetic import new_study
from tests.support.patients.scans import series, toy_image


@pytest.fixture
def held(any_site):
    for patient in ("A", "A", "B"):
        any_site.take(series(toy_image(cut=True), new_study(patient)))
    return any_site


def test_a_dry_run_names_the_jobs_and_changes_nothing(held, contourd):
    before = held.jobs(), held.trail()
    for verb in (["release"], ["reject", "--reason", "No."], ["retry", "--state", "held"]):
        code, printed = contourd("jobs", *verb, "--patient", "A", "--dry-run")
        assert code == 0
        assert printed.startswith(f"Would {verb[0]} job 1.\nWould {verb[0]} job 2.\n")
    assert (held.jobs(), held.trail()) == before


def test_a_retry_says_what_will_happen_beside_the_line_that_scripts_read(held, capsys):
    app(["retry", "1", "--config", str(held.path)], standalone_mode=False)
    printed = capsys.readouterr()
    assert printed.out.endswith("Queued as job 4.\n")
    assert "Retrying" not in printed.out
    assert "Retrying job 1: The held result of job 1 is withdrawn" in printed.err


def test_filters_choose_the_jobs_and_one_that_cannot_stops_no_other(held, contourd):
    contourd("jobs", "release", "--rule", "planning-ct", "--patient", "B")
    assert contourd("jobs", "cancel", "--since", "2999-01-01") == (0, "No job matches.\n")
    assert contourd("jobs", "reject", 3, 1, "--reason", "No.")[0] == 1
    assert held.states() == ["rejected", "held", "sending"]


@pytest.mark.parametrize("choice", [[], [1, "--patient", "A"]])
def test_an_action_needs_either_numbers_or_filters(site, contourd, choice):
    assert contourd("jobs", "release", *choice)[0] == 2
