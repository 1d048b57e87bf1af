"""Workers that share a node's PostgreSQL database and data folder."""

import shutil

import pytest
import toy
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from agent.demo.scanner import transmit
from agent.demo.tps import PlanningSystem
from agent.dicom.synthetic import new_study
from tests.support import wait_until
from tests.support.running import address, helping, log_of, running, workers
from tests.support.scans import series, toy_image


def jobs_of(site, name, event):
    return [entry["job"] for entry in log_of(site, name) if entry["event"] == event]


def test_two_workers_share_the_jobs_and_one_finishes_what_the_other_died_on(pg_site, tmp_path):
    site = pg_site
    site.configure("[jobs]\non_node = false")

    def send(count):
        for number in range(count):
            transmit(series(toy_image(toy.DAWDLE), new_study(f"P{number}")), address(site))

    with (
        PlanningSystem(tmp_path / "tps", site.tps_port) as tps,
        running(site),
        helping(site, "a") as a,
        helping(site, "b") as b,
    ):
        wait_until(lambda: workers(site, "a") and workers(site, "b"))
        send(3)
        wait_until(lambda: site.states() == ["sent"] * 3)
        shares = [jobs_of(site, name, "job started") for name in "ab"]
        assert (all(shares), sorted(shares[0] + shares[1])) == (True, [1, 2, 3])
        send(1)
        (victim,) = wait_until(lambda: [n for n in "ab" if 4 in jobs_of(site, n, "job started")])
        {"a": a, "b": b}[victim].kill()
        wait_until(lambda: site.states() == ["sent"] * 4)
    assert 4 in jobs_of(site, "b" if victim == "a" else "a", "job ended")
    assert (site.events().count("contoured"), len(tps.received)) == (4, 12)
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
