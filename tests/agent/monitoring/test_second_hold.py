from sqlalchemy import update

from agent.archive.tables import Job
from agent.monitoring.status import state_of
from tests.support.patients.scans import series


def test_the_wait_of_a_job_that_is_held_again_counts_from_then(site, tps):
    site.take(series())
    with site.archive.writing() as db:
        db.execute(update(Job).values(finished_at=1))
    site.configure(rule='release = "review"')
    site.deliver()
    with site.archive.reading() as db:
        held = state_of(db, site.config).held
    assert held.count == 1
    assert held.oldest_seconds < 86_400
