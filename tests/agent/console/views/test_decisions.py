"""Forms that are sent twice, by two people or too late, and what the job's page then says."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import update

from agent.archive.accounts import add_user
from agent.archive.tables import Delivery, Job, Series
from agent.console.auth import access
from agent.delivery.pauses import set_paused
from agent.dicom.write.synthetic import new_study
from agent.reports.listings.jobs import JobListing, gist_of_job
from tests.support.console import PASSWORD, Person, hidden_in
from tests.support.patients.scans import series
from tests.support.running import metrics

DAY = 86_400
TYPED = {"structure": ["Parotid_R"], "reason": 'Zoë\'s <b>scan</b> & "more"'}
STEPS = {
    "release": "released",
    "resend": "resend asked",
    "cancel": "cancelled",
    "retry": "retried",
    "reject": "rejected",
}


def said_on(page):
    return re.search('role="(?:status|alert)">(.*?)</p>', page.text, re.S)[1]


def at_once(presses):
    with ThreadPoolExecutor(len(presses)) as pool:
        return list(pool.map(lambda press: press[0].press(*press[1:], **TYPED), presses))


def each_form(site):
    """Its page and its address, in an order in which each can be carried out."""
    for verb, event in STEPS.items():
        site.work()
        page = f"/jobs/{len(site.jobs())}"
        yield page, f"{page}/{verb}"
        assert site.events().count(event) == 1


def test_each_form_that_is_sent_twice_is_carried_out_once(site, held, reviewer):
    for page, form in each_form(site):
        opened = reviewer.get(page)
        replies = [*at_once([(reviewer, opened, form)] * 2), reviewer.press(opened, form, **TYPED)]
        assert len({(reply.raise_for_status().url) for reply in replies}) == 1
        assert 'role="status"' in replies[-1].text


def test_of_two_people_who_decide_at_once_one_is_told_of_the_other(site, held, reviewer):
    add_user(site.archive, "ravi", "reviewer", PASSWORD, "user test")
    with Person(site, "ravi") as other:
        for page, form in each_form(site):
            replies = at_once([(each, each.get(page), form) for each in (reviewer, other)])
            assert sorted(reply.status_code for reply in replies) == [200, 409]
            first, late = ("rita", replies[1]) if replies[0].is_success else ("ravi", replies[0])
            assert f"by console user {first}" in said_on(late)
            assert "Your reason was: Zoë" in said_on(late)


def test_a_second_click_does_not_pass_over_a_clash_that_the_first_one_found(site, held, reviewer):
    opened = reviewer.get("/jobs/1")
    site.receive(series(study=new_study("SECRET-ID", PatientName="Other^Name"), modality="MR"))
    for _ in range(2):
        warned = reviewer.press(opened, "/jobs/1/release", **TYPED)
        assert warned.status_code == 409
        assert site.states() == ["held"]
    assert said_on(reviewer.press(warned, "/jobs/1/release", **TYPED)) == "Released to tps."


def test_each_form_outlasts_its_session_and_is_not_carried_out_unasked(
    site, held, reviewer, monkeypatch
):
    for page, form in each_form(site):
        opened, before = reviewer.get(page), site.states()
        with monkeypatch.context() as patch:
            patch.setattr(access, "IDLE_SECONDS", -1)
            asked = reviewer.press(opened, form, **TYPED)
        if form.endswith("release"):
            asked = reviewer.press(asked, "/sign-in", name="rita", password="a slip")
        back = reviewer.press(asked, "/sign-in", name="rita", password=PASSWORD)
        stale = reviewer.press(opened, form, **TYPED)  # as from another tab
        assert back.url.path == page
        assert stale.status_code == 403
        assert site.states() == before
        for reply in (back, stale):
            assert "Zoë&#39;s &lt;b&gt;scan&lt;/b&gt; &amp; &#34;more&#34;" in reply.text
            ticked = re.findall(r'aria-label="Release (\w+)" checked', reply.text)
            assert ticked == ["Parotid_R"] * (before[-1] == "held")
        reviewer.press(back, form, **TYPED).raise_for_status()


def test_a_refused_decision_stays_as_it_was_typed(held, reviewer):
    reply = reviewer.press(reviewer.get("/jobs/1"), "/jobs/1/release", reason="Half written")
    assert "Tick at least one" in said_on(reply)
    assert 'value="Half written"' in reply.text
    assert "job_version" in hidden_in(reply)


def test_a_cancelled_resend_leaves_the_job_sent_and_its_history_tells_it_all(
    site, tps, held, reviewer
):
    reviewer.submit("/jobs/1/release", **TYPED)
    site.deliver()
    for verb in ("resend", "resend", "cancel"):
        page = reviewer.submit(f"/jobs/1/{verb}").text
    assert site.states() == ["sent"]
    assert ">cancelled<" not in page
    steps = re.findall('<td>([^<]+)</td><td>([^<]+) <span class="quiet">(.*)</span>', page)
    assert steps == [
        ("contourd", "Opened", "by the rule planning-ct"),
        ("contourd", "Contoured", "and held"),
        ("console user rita", "Released", "1 of 3 structures, for tps"),
        ("contourd", "Sent", "RTSTRUCT, SEG, SR to tps"),
        ("console user rita", "Resend asked", "to tps"),
        (
            "console user rita",
            "Sending cancelled",
            "RTSTRUCT, SEG, SR to tps. It was queued again.",
        ),
        ("console user rita", "Resend asked", "to tps"),
        (
            "console user rita",
            "Sending cancelled",
            "RTSTRUCT, SEG, SR to tps. Cancelled by console user rita.",
        ),
        ("console user rita", "Cancelled", ""),
    ]


def test_a_wait_in_the_outbox_counts_from_the_release_or_the_resend(site, tps, held, console):
    def waited():
        return metrics(site)["contourd_outbox_oldest_seconds tps"]

    with site.archive.writing() as db:
        db.execute(update(Job).values(finished_at=time.time() - DAY))
    for act in (site.actions.release, site.actions.resend):
        act(1)
        assert waited() < DAY / 2
        with site.archive.writing() as db:
            db.execute(update(Delivery).values(queued_at=time.time() - DAY))
        site.actions.resend(1)  # which must not hide how long the destination has been down
        assert waited() > DAY / 2
        site.deliver()


def test_a_job_says_why_it_is_not_being_sent(site, reviewer):
    site.take(series())
    site.actions.retry(1)
    assert "It waits for job 2, which revises it." in reviewer.get("/jobs/1").text
    set_paused(site.archive, site.config, "tps", True, "user test")
    assert "The destination is paused." in reviewer.get("/jobs/1").text
    assert gist_of_job(JobListing(**site.jobs()[0])) == "tps: The destination is paused."


def test_what_was_left_out_is_hidden_and_stays_out_when_the_job_is_held_again(
    site, tps, held, reviewer
):
    page = reviewer.submit("/jobs/1/release", **TYPED).text
    assert re.findall(r'checked autocomplete="off" aria-label="Show (\w+)', page) == ["Parotid_R"]
    site.receive(series(study=new_study("SECRET-ID", PatientName="Other^Name"), modality="MR"))
    site.deliver()
    assert re.findall(r'"Release (\w+)" checked', reviewer.get("/jobs/1").text) == ["Parotid_R"]
    site.actions.release(1)
    site.deliver()
    assert [roi.ROIName for roi in tps.received[0].StructureSetROISequence] == ["Parotid_R"]


def test_a_pulled_cohorts_job_says_that_it_needs_no_decision(site, reviewer):
    site.receive(series())
    with site.archive.writing() as db:
        db.execute(update(Series).values(purpose="cohort"))
    site.work()
    assert "needs no decision" in (page := reviewer.get("/jobs/1")).text
    assert "needs no decision" not in reviewer.press(page, "/jobs/1/release", **TYPED).text


def test_the_form_says_what_unticking_empties_and_a_retry_remembers_it(site, reviewer):
    site.configure('[derived.Parotids]\nof = ["Parotid_L", "Parotid_R"]', 'release = "review"')
    site.take(series())
    page = reviewer.get("/jobs/1")
    assert "derived from Parotid_L, Parotid_R · empty without any of them" in page.text
    ticked = ["Parotid_R", "Brainstem", "Parotids"]
    reply = reviewer.press(page, "/jobs/1/release", structure=ticked)
    assert said_on(reply).endswith("derived from what is left out: Parotids.")
    site.actions.retry(1)
    site.work()
    assert re.findall(r'"Release (\w+)" checked', reviewer.get("/jobs/2").text) == ticked
    assert "Not sent after all" in reviewer.get("/").text
