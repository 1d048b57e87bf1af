"""What is said before a retry, beside what then happens."""

from agent.dicom.write.synthetic import new_study
from tests.support.patients.scans import series, toy_image

AT_ONCE = "Unless a finding holds it, the new result goes to tps at once, without review."
HELD = "The new result will be held for review."


def said_and_done(site, job=1):
    said = site.actions.effects_of_retry(job)
    site.actions.retry(job)
    site.work()
    return said


def test_a_retry_of_a_sent_job_puts_a_second_set_there(site, tps):
    site.take(series())
    site.deliver()
    second_set, fate = said_and_done(site)
    assert "tps has a second structure set" in second_set
    assert fate == AT_ONCE
    site.deliver()
    assert [each.Modality for each in tps.received].count("RTSTRUCT") == 2


def test_a_retry_of_a_waiting_job_cancels_its_delivery(site):
    site.take(series())
    cancelled, _ = said_and_done(site)
    assert cancelled.startswith("What job 1 has not yet sent to tps is cancelled")
    assert {each["state"] for each in site.jobs()[0]["deliveries"]} == {"cancelled"}


def test_a_retry_tells_of_what_an_earlier_job_sent(site, tps):
    site.take(series())
    site.deliver()
    site.configure(rule='release = "review"')
    said_and_done(site)
    second_set, withdrawn, fate = said_and_done(site, 2)
    assert second_set.startswith("tps already has the result of job 1")
    assert withdrawn.startswith("The held result of job 2 is withdrawn")
    assert fate == HELD
    assert site.states() == ["sent", "withdrawn", "held"]


def test_a_retry_of_a_rejected_job_is_held(site):
    site.take(series(toy_image(cut=True), new_study("A")))
    site.actions.reject(1, "No.")
    assert said_and_done(site) == [HELD]
    assert site.states() == ["rejected", "held"]
