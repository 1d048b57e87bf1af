"""The node as users run it: its own process, with its engine and worker."""

import os
import signal
import socket
import subprocess
import sys
import threading

import pytest
import structlog
import toy

from agent.archive.tables import Job
from agent.config.live import LiveConfig
from agent.demo.scanner import transmit
from agent.demo.tps import PlanningSystem
from agent.dicom.write.synthetic import new_study
from agent.jobs.dispatcher import Dispatcher
from agent.jobs.engine import Engine
from pipelines.contract import Code
from tests.support import call, program, wait_until
from tests.support.patients.scans import series, toy_image
from tests.support.patients.visits import baseline, t2
from tests.support.running import address, is_alive, log_of, running, workers


def test_a_scan_reaches_dcmtk_and_sigterm_stops_the_node_cleanly(site, tmp_path):
    (tmp_path / "tps").mkdir()
    command = [program("storescp"), "+xi", "-od", tmp_path / "tps", str(site.tps_port)]
    with subprocess.Popen(command) as receiver:
        try:
            with running(site) as node:
                wait_until(lambda: call("echoscu", "127.0.0.1", site.tps_port).returncode == 0)
                transmit(series(toy_image(toy.POOL), new_study("SECRET-ID")), address(site))
                wait_until(lambda: site.states() == ["sent"])
                second = [sys.executable, "-m", "agent.cli", "serve", "--config", site.path]
                assert b"Another contourd" in subprocess.run(second, capture_output=True).stderr
        finally:
            receiver.kill()
    assert node.returncode == 0
    assert len(list((tmp_path / "tps").iterdir())) == 3
    assert site.events()[0] == "started"
    assert site.events()[-1] == "stopped"
    assert not is_alive(workers(site)[0])
    assert not any(secret in str(log_of(site)) for secret in ("SECRET-ID", "19600101"))


@pytest.mark.long
def test_kills_at_every_stage_end_in_exactly_one_result(site, tmp_path):
    slices = series()
    with running(site) as node:
        transmit(slices[:3] + slices[5:], address(site))
        node.kill()
    with running(site) as node:
        wait_until(lambda: len(workers(site)) and is_alive(workers(site)[-1]))
        os.kill(worker := workers(site)[-1], signal.SIGSTOP)
        transmit(slices[3:5], address(site))
        wait_until(lambda: site.states() == ["running"])
        node.kill()
        os.kill(worker, signal.SIGCONT)
        wait_until(lambda: not is_alive(worker))
    with running(site) as node:
        wait_until(lambda: site.states() == ["sending"])
        node.kill()
    with PlanningSystem(tmp_path / "tps", site.tps_port) as tps, running(site):
        transmit(slices, address(site))
        wait_until(lambda: site.states() == ["sent"] and site.verdict(slices[0])["verdicts"])
    assert [each.Modality for each in tps.received] == ["RTSTRUCT", "SEG", "SR"]
    assert site.events().count("contoured") == 1


@pytest.mark.long
def test_a_job_that_sigterm_cuts_short_is_taken_up_again_and_can_be_cancelled(site, tps):
    with running(site) as node:
        transmit(series(toy_image(toy.HANG)), address(site))
        wait_until(lambda: site.states() == ["running"])
    assert node.returncode == 0
    with running(site):
        wait_until(lambda: [entry["event"] for entry in log_of(site)].count("job started") == 2)
        site.actions.cancel(1)
        transmit(series(), address(site))
        wait_until(lambda: site.states() == ["cancelled", "sent"])


@pytest.mark.long
def test_a_series_that_kills_the_worker_fails_alone_and_follow_ups_go_on(site, tps):
    """They come before their baseline and after it. That the console's port is taken stops none."""
    with socket.create_server(("127.0.0.1", site.console_port)), running(site):
        transmit(series(toy_image(toy.DIE)), address(site))
        wait_until(lambda: site.states() == ["failed"])
        transmit(early := t2(3), address(site))
        wait_until(lambda: site.verdict(early[0])["status"] == "waiting")
        transmit(baseline(), address(site))
        wait_until(lambda: site.states() == ["failed", "sent"])
        transmit(t2(6), address(site))
        wait_until(lambda: site.states() == ["failed", "sent", "sent"])
    assert "crashed 3 times" in site.jobs()[0]["reason"]
    assert len(tps.received) == 6


def test_a_series_that_stalls_the_worker_fails_with_that_reason(site):
    site.configure(more="[jobs]\ntime_limit_seconds = 1")
    site.receive(series(toy_image(toy.HANG)))
    site.route()
    with Dispatcher(site.archive, LiveConfig(site.path)) as dispatcher:
        wait_until(lambda: (dispatcher.feed(), site.states())[1] == ["failed"])
    assert site.jobs()[0]["reason_code"] == Code.TIME_LIMIT
    assert "of 1 s" in site.jobs()[0]["reason"]


def test_an_engine_that_has_rested_takes_up_new_work(site, monkeypatch):
    monkeypatch.setattr("agent.jobs.dispatcher.REST_SECONDS", 0)
    with Dispatcher(site.archive, LiveConfig(site.path)) as dispatcher:
        for count in (1, 2):
            wait_until(lambda: dispatcher.feed() is None and not dispatcher.engine.is_running)
            site.receive(series(study=new_study(f"P{count}")))
            site.route()
            wait_until(lambda n=count: (dispatcher.feed(), site.states())[1] == ["sending"] * n)


@pytest.mark.parametrize("keep", [None, 0, 0.5], ids=["deleted", "emptied", "overwritten"])
def test_a_damaged_queue_is_set_aside_at_the_start_and_under_a_job(site, keep):
    (file := site.config.data_dir / "queue.sqlite").write_bytes(b"no database" * 1000)
    jobs = [Job(id=number, identity="a", attempt=1, priority=number) for number in (1, 2)]
    steps, go_on = [], threading.Event()

    def perform(job, _):
        steps.append(job)
        go_on.wait()
        steps.append(-job)

    engine = Engine(site.config, perform, None, True)
    with structlog.testing.capture_logs() as log:
        try:
            engine.start()
            engine.submit(jobs[0])
            wait_until(lambda: engine.wake() or steps)
            content = file.read_bytes()
            file.write_bytes(content[: int((keep or 0) * len(content))] + b"x" * 9999 * bool(keep))
            if keep is None:
                file.unlink()
            assert engine.tidy(jobs) == ([], jobs)
            for job in jobs:
                engine.submit(job)
            engine.wake()
            go_on.set()
            wait_until(lambda: engine.wake() or -2 in steps)
        finally:
            go_on.set()
            engine.stop()
    assert steps == [1, -1, 1, -1, 2, -2]
    assert [entry["event"] for entry in log] == ["queue damaged"] * 2
    assert file.with_name("queue.sqlite.damaged").exists()
