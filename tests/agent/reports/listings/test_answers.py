import pytest

from agent.dimse.scu import answer_to
from agent.reports.listings.answers import in_words
from agent.reports.listings.jobs import JobListing, gist_of_job
from tests.support.patients.scans import series


def test_every_status_that_a_peer_can_give_is_put_into_words():
    for status in (*range(0x300), *range(0xA000, 0x10000, 0x80)):
        assert "0x" not in in_words(answer_to(status, f"status 0x{status:04X}").message)


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (
            "It answered with status 0xA700 Disk D: is full..",
            'It answered that it has no room for the object (DICOM code A700). It adds: "Disk D: '
            'is full". Ask its administrator to check its disk and memory.',
        ),
        (
            "Stored with a warning: status 0xB006.",
            "Stored with a warning that it dropped some of the object's attributes "
            "(DICOM code B006).",
        ),
        ("TPS at 127.0.0.1:104 does not answer.", "TPS at 127.0.0.1:104 does not answer."),
        (None, ""),
    ],
)
def test_an_answer_has_its_cause_its_code_and_its_mend(stored, shown):
    assert in_words(stored) == shown


def test_a_job_of_which_nothing_went_out_is_not_sent_and_its_json_is_as_before(site, contourd):
    site.take(series())
    assert "waiting to be sent" in contourd("jobs", "show", 1)[1]
    site.actions.cancel(1)
    job = JobListing(**site.jobs()[0])
    assert job.standing == "not sent"
    assert gist_of_job(job) == "tps: Cancelled by user test."
    assert "not sent" in contourd("jobs")[1]
    assert '"progress": "not all sent"' in contourd("jobs", "--json")[1]
