"""Who is told of which job, and when."""

import socket
import sqlite3
import threading
from contextlib import closing

import pytest
import toy
from sqlalchemy import select, update
from sqlalchemy.exc import OperationalError

from agent.archive import audit
from agent.archive.store import Archive
from agent.archive.tables import Delivery, Job, Notified
from agent.common.loops import Loops
from agent.config.live import LiveConfig
from agent.dicom.write.synthetic import new_study
from agent.dimse.scu import Answer, Fate
from agent.monitoring.health import Health
from agent.monitoring.notify import notifier
from agent.monitoring.notify.channels import open_notifiers
from pipelines.contract import Code, Finding, Outcome
from tests.support.patients.scans import series, toy_image
from tests.support.peers.messages import ANNA, MailServer, Receiver

BEN = "ben@example.org"
NEWS = ["jobs", "destinations", "disk"]


def hold(site, patient="P1"):
    site.take(series(toy_image(cut=True), new_study(patient)))


def answer(site, fate, words):
    with site.archive.reading() as db:
        waiting = db.scalars(select(Delivery).filter_by(state="pending")).all()
    site.outbox().record_answer(waiting, Answer(fate, words))


def test_the_first_news_goes_at_once_and_the_rest_as_one(site, telling, mail, monkeypatch):
    monkeypatch.setattr(notifier, "ENTRIES_PER_TURN", 3)
    monkeypatch.setattr("agent.monitoring.notify.job_news.MOST_LISTED", 1)
    telling.start(f'[notify]\nconsole_url = "https://node/"\n{mail.settings(topics=NEWS)}')
    hold(site)
    telling.turn()
    hold(site, "P2")
    site.take(series(toy_image(toy.RAISE), new_study("P3")))
    hold(site, "P4")
    telling.turn(after_minutes=4)
    assert mail.subjects() == ["job 1 is held for review"]
    telling.turn(after_minutes=1)
    assert mail.subjects()[1:] == ["2 jobs are held for review; job 3 has failed"]
    assert list(filter(None, mail.mails[1].get_content().splitlines())) == [
        "Job 2 (planning-ct) is held for review. The result needs a check.",
        "https://node/jobs/2",
        "1 more job is held for review.",
        "https://node/jobs?state=held",
        "Job 3 (planning-ct) has failed. Its page says why.",
        "https://node/jobs/3",
    ]


def test_a_job_that_is_held_again_is_told(site, telling, mail, tps):
    telling.start(mail.settings(topics=NEWS))
    site.take(series())
    telling.turn()
    site.configure(rule='release = "review"')
    site.deliver()
    telling.turn()
    assert mail.subjects() == ["job 1 is held for review"]
    assert "stopped on its way. The rule asks for a review" in mail.text


def test_what_a_person_has_dealt_with_meanwhile_is_not_told(site, telling, mail):
    telling.start(mail.settings(topics=NEWS))
    hold(site)
    site.take(series(toy_image(toy.RAISE), new_study("P2")))
    site.actions.release(1)
    site.actions.retry(2)
    telling.turn()
    assert mail.subjects() == []


def test_neither_a_new_channel_nor_one_that_comes_back_hears_of_the_past(site, telling, mail):
    hold(site)
    telling.start(mail.settings(topics=NEWS))
    telling.start("")
    hold(site, "P2")
    telling.start(mail.settings(topics=NEWS))
    assert mail.subjects() == []


def test_a_dead_mailbox_costs_the_others_nothing_and_catches_up_after_a_restart(
    site, telling, mail
):
    settings = mail.settings(to=[BEN, ANNA], topics=NEWS)
    mail.refusals[BEN] = "452 Mailbox full"
    telling.start(settings)
    for patient in ("P1", "P2"):
        hold(site, patient)
        telling.turn(after_minutes=5)
    health = Health(site.archive, LiveConfig(site.path), Loops(), (), telling.notifiers)
    assert health.failing_channels() == {"notify.email.physics": True}
    assert health.has_complaints()
    assert [telling.notifiers[0].turn() for _ in range(5)] == [8, 16, 32, 60, 60]
    mail.refusals.clear()
    telling.start(settings)
    telling.start(settings)
    assert mail.subjects(ANNA) == ["job 1 is held for review", "job 2 is held for review"]
    assert mail.subjects(BEN) == ["2 jobs are held for review"]


def test_a_mail_server_that_hangs_delays_no_job(site, telling):
    silent = MailServer()
    with socket.create_server(("127.0.0.1", silent.port)) as listener:
        telling.start(silent.settings(topics=NEWS))
        hold(site)
        sending = threading.Thread(target=telling.turn)
        sending.start()
        with listener.accept()[0]:
            hold(site, "P2")
            assert sending.is_alive()
        sending.join()
    assert site.states() == ["held", "held"]


def test_a_secret_that_cannot_be_read_is_noticed_before_any_news(telling, mail, tmp_path):
    telling.start(mail.settings(user="node", password_file="password", topics=NEWS))
    assert "`password_file` cannot be read" in telling.notifiers[0].problem
    (tmp_path / "password").write_text("secret")
    telling.turn()
    assert telling.notifiers[0].problem == ""


def test_a_full_disk_is_told_once_although_that_cannot_be_noted(site, telling, mail, monkeypatch):
    def writing():
        raise OperationalError("COMMIT", None, OSError("database or disk is full"))

    telling.start(mail.settings(topics=NEWS))
    monkeypatch.setattr(site.archive, "free_gb", lambda: 0)
    with monkeypatch.context() as patch:
        patch.setattr(site.archive, "writing", writing)
        for _ in range(2):
            with pytest.raises(OperationalError):
                telling.turn(after_minutes=10)
    telling.turn()
    telling.start(mail.settings(topics=NEWS))
    assert mail.subjects() == ["the disk is full, and images are refused"]


def test_no_message_holds_a_patients_data(site, telling, mail):
    """Every text that the node keeps of a patient is marked, under each code that there is."""
    marked = {"PatientName": "SECRET^Anna", "SeriesDescription": "SECRET", "StationName": "SECRET"}
    scans = [
        series(image, new_study(f"SECRET{number}"), AccessionNumber="SECRET", **marked)
        for number, image in enumerate(
            [toy_image(cut=True), toy_image(toy.RAISE), *[toy_image()] * 2]
        )
    ]
    with Receiver() as hook:
        site.top = f'webhook = "{hook.url}"'
        telling.start(f'[notify]\nsummary_at = "00:00"\n{mail.settings()}')
        for scan in scans[:3]:
            site.take(scan)
        answer(site, Fate.REFUSED, "No patient SECRET")
        site.take(scans[3])
        answer(site, Fate.LATER, "The record of SECRET is locked")
        findings = [Finding("SECRET", Outcome.HELD, code, structures=("SECRET",)) for code in Code]
        with site.archive.writing() as db:
            db.execute(update(Job).values(reason="SECRET", input_findings=findings))
            keys = db.scalars(select(Job.patient_key)).all()
        telling.turn(after_minutes=25 * 60)
    news, summary = mail.subjects()
    assert news.split("; ") == [
        "results are not reaching tps",
        "job 1 is held for review",
        "job 3 was refused",
        "job 2 has failed",
    ]
    assert summary.startswith("summary")
    identifiers = [
        str(scan[0].get(keyword))
        for scan in scans
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "PatientBirthDate", "StudyDate")
        if scan[0].get(keyword)
    ]
    everything = f"{mail.text}{hook.posts}"
    assert [each for each in ("SECRET", *keys, *identifiers) if each in everything] == []


def test_the_webhook_repeats_what_was_not_taken_even_after_a_restart(site, telling, capfd):
    with Receiver([500]) as hook:
        site.top = f'webhook = "{hook.url}/SECRET"'
        telling.start()
        hold(site)
        for _ in range(3):
            telling.start()
    (entry,) = (each for each in site.trail() if each["event"] == audit.COMPUTED.name)
    payload = {
        "text": "contourd: job 1 is held for review.",
        "job": 1,
        "state": "held",
        "time": entry["time"],
        "audit_entry": entry["number"],
    }
    assert hook.posts == [payload] * 2
    assert "SECRET" not in capfd.readouterr().err


def test_the_webhook_of_an_earlier_release_goes_on_where_it_was(site, release_0016):
    release_0016.install(site)
    with closing(sqlite3.connect(site.config.data_dir / "index.sqlite")) as index, index:
        index.execute("INSERT INTO bookmarks VALUES ('webhook', 1)")
    with Receiver() as hook, Archive.of(site.config) as archive:
        config = site.config.model_copy(update={"webhook": hook.url})
        (webhook,) = open_notifiers(archive, config, lambda: False)
        while webhook.turn() == 0:
            pass
    assert [(post["job"], post["state"]) for post in hook.posts] == [(2, "held")]


def test_postgresql_keeps_what_was_told(pg_site, mail):
    pg_site.configure(f"[notify]\ndisk_margin_gb = 1e9\n{mail.settings(topics=NEWS)}")
    open_notifiers(pg_site.archive, pg_site.config, lambda: False)
    hold(pg_site)
    for _ in range(2):
        open_notifiers(pg_site.archive, pg_site.config, lambda: False)[0].turn()
    assert mail.subjects() == ["the disk is filling; job 1 is held for review"]
    with pg_site.archive.reading() as db:
        assert list(db.scalars(select(Notified)).one().troubles) == ["disk low"]
