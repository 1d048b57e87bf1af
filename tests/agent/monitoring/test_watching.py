"""Health, metrics, messages and the alert rules."""

import re
from pathlib import Path

import psycopg
import toy

from agent.common.loops import Loops
from agent.config.live import LiveConfig
from agent.demo.scanner import transmit
from agent.dicom.write.synthetic import new_study
from agent.intake.listener import Listener
from agent.monitoring.health import Health
from agent.monitoring.metrics import Metrics
from tests.support import call, program, wait_until
from tests.support.console import serving_console
from tests.support.patients.scans import series, toy_image
from tests.support.peers.messages import MailServer, Receiver
from tests.support.running import address, get, metrics, running

DEPLOY = Path(__file__).parents[3] / "deploy"


def test_a_running_node_reports_its_work_and_names_no_patient(site):
    with Receiver() as hook, MailServer() as mail:
        site.top, posts = f'webhook = "{hook.url}"', hook.posts
        site.configure(f"[notify]\nbatch_minutes = 0\n{mail.settings(topics='jobs')}")
        with running(site):
            health = wait_until(lambda: get(site, "/healthz")).json()
            assert health == {"ok": True, "problems": [], "warnings": []}
            for image in (toy_image(), toy_image(cut=True), toy_image(toy.RAISE)):
                transmit(series(image, new_study("SECRET")), address(site))
            wait_until(lambda: len(posts) == 2 and sorted(site.states())[-1] == "sending")
            wait_until(lambda: "has failed" in mail.text and "is held" in mail.text)
            wait_until(lambda: metrics(site)["contourd_delivery_failures_total tps"])
            found, text = metrics(site), get(site, "/metrics").text
    expected = {
        "queue_depth": 0,
        "held_jobs": 1,
        "jobs_total failed": 1,
        "outbox_results tps": 1,
        "stage_seconds_count toy pipeline": 2,
        "healthy": 1,
        "messages_failing notify.email.physics": 0,
    }
    assert {name: found[f"contourd_{name}"] for name in expected} == expected
    assert sorted(post["state"] for post in posts) == ["failed", "held"]
    assert "SECRET" not in text + str(posts) + mail.text
    watched = set(re.findall(r"contourd_\w+", (DEPLOY / "alerts.yml").read_text()))
    assert {name for name in watched if f"# TYPE {name} " not in text} == set()
    linted = call("promtool", "check", "metrics", input=text)
    assert linted.stdout + linted.stderr == ""


def test_low_disk_makes_it_unhealthy(site):
    site.configure("[limits]\nleast_free_gb = 1e9")
    with serving_console(site), Listener(site.archive, site.config):
        health = wait_until(lambda: get(site, "/healthz"))
        assert health.status_code == 503
        assert "GB free" in health.text
        assert "0xA700" in transmit(series()[:1], address(site))[0].message


def test_metrics_say_what_they_can_while_the_database_is_down(pg_site):
    scraped = Metrics(Health(pg_site.archive, LiveConfig(pg_site.path), Loops()))
    server, name = pg_site.config.database_url.rsplit("/", 1)
    with psycopg.connect(f"{server}/postgres", autocommit=True) as db:
        db.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        ours = f"FROM pg_stat_activity WHERE datname = '{name}'"
        db.execute(f"SELECT pg_terminate_backend(pid, 10000) {ours}")
        down = scraped.text()
        db.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    words = (b"contourd_healthy 0.0", b"contourd_disk_free_bytes", b"contourd_queue_depth")
    assert [word in down for word in words] == [True, True, False]
    assert [word in scraped.text() for word in words] == [False, True, True]


def test_the_alert_rules_are_sound_and_each_is_explained():
    assert call("promtool", "check", "rules", DEPLOY / "alerts.yml").returncode == 0
    tried = call("promtool", "test", "rules", Path(__file__).with_name("alerts.test.yml"))
    assert tried.returncode == 0, tried.stdout + tried.stderr
    guide = (DEPLOY.parent / "docs" / "it" / "monitoring.md").read_text()
    names = re.findall(r"alert: (\w+)", (DEPLOY / "alerts.yml").read_text())
    assert [name for name in names if name not in guide] == []


def test_the_systemd_units_are_sound(tmp_path):
    for unit in DEPLOY.glob("*.service"):
        text = unit.read_text().replace("/opt/contourd/bin/contourd", program("true"))
        (tmp_path / unit.name).write_text(text)
        verified = call("systemd-analyze", "verify", tmp_path / unit.name)
        assert verified.returncode == 0
        assert verified.stderr == ""
