"""Workers that share a node's PostgreSQL database and data folder."""

import shutil

import pytest
import toy
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from agent.demo.scanner import transmit
from agent.demo.tps import PlanningSystem
from agent.dicom.write.synthetic import new_study
from tests.support import wait_until
from tests.support.patients.scans import series, toy_image
from tests.support.running import address, helping, is_alive, log_of, running, workers


def jobs_of(site, name, event):
    return [entry["job"] for entry in log_of(site, name) if entry["event"] == event]


@pytest.mark.long
def test_two_workers_share_the_jobs_and_one_finishes_what_the_other_died_on(
    pg_site, tmp_path, monkeypatch
):
    site = pg_site
    site.configure("[jobs]\non_node = false")
    monkeypatch.setenv("TOY_GATE", str(gate := tmp_path / "gate"))
    with (
        PlanningSystem(tmp_path / "tps", site.tps_port) as tps,
        running(site),
        helping(site, "a") as a,
        helping(site, "b"),
    ):
        for patient in "PQ":
            transmit(series(toy_image(toy.WAIT), new_study(patient)), address(site))
        shares = [wait_until(lambda n=name: jobs_of(site, n, "job started")) for name in "ab"]
        assert sorted(shares) == [[1], [2]]
        (worker,) = wait_until(lambda: workers(site, "a"))
        a.kill()
        wait_until(lambda: not is_alive(worker))
        gate.touch()
        wait_until(lambda: site.states() == ["sent"] * 2)
    assert sorted(jobs_of(site, "b", "job ended")) == [1, 2]
    assert site.events().count("contoured") == 2
    assert len(tps.received) == 6
    assert jobs_of(site, "node", "job started") == []


def test_a_worker_needs_postgresql(site, contourd):
    assert contourd("worker") == (
        2,
        "Error: A worker needs `database_url`, the node's PostgreSQL database.\n",
    )


def test_a_worker_with_a_folder_of_its_own_takes_no_job(pg_site, contourd):
    pg_site.receive(series())
    shutil.rmtree(pg_site.config.data_dir / "images")
    assert "is not the node's data folder" in contourd("worker")[1]


@pytest.mark.parametrize("change", ["UPDATE audit SET body = ''", "DELETE FROM audit"])
def test_postgresql_refuses_changes_to_the_trail(pg_site, change):
    pg_site.receive(series())
    with pytest.raises(DBAPIError, match="append-only"), pg_site.archive.writing() as db:
        db.execute(text(change))
