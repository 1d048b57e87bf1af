"""Every state that a list of jobs shows also chooses jobs."""

import json
import random

import pytest

from agent.archive.states import Commitment, DeliveryState
from agent.archive.tables import Delivery, Job
from agent.reports.listings.jobs import JobFilter, list_job
from pipelines.contract import InputError
from tests.support.patients.scans import series

ENDINGS = {"sent", "partly sent", "not sent", "shadowed"}


def random_delivery(rng):
    state = rng.choices(list(DeliveryState), [1, 5, 1, 5])[0]
    answers = [None, Commitment.CONFIRMED, Commitment.FAILED, Commitment.OVERDUE]
    return Delivery(
        destination=rng.choice(["tps", "pacs"]),
        modality=rng.choice(["RTSTRUCT", "RTSTRUCT", "SEG"]),
        sop_uid="1.2",
        path="",
        state=state,
        commitment=rng.choice(answers) if state == DeliveryState.SENT else None,
    )


def test_a_job_is_found_by_the_state_that_it_shows_whatever_its_deliveries(any_site):
    any_site.take(series())
    rng = random.Random(0)
    seen = set()
    with any_site.archive.writing() as db:
        job = db.get_one(Job, 1)
        for _ in range(120):
            for each in job.deliveries:
                db.delete(each)
            db.flush()
            db.expire(job)
            job.deliveries.extend(random_delivery(rng) for _ in range(rng.randrange(6)))
            job.origin = job.origin.model_copy(update={"shadowed": rng.random() < 0.5})
            db.flush()
            shown = list_job(job).standing
            found = {s for s in ENDINGS | {shown} if db.scalars(JobFilter(s).query()).all()}
            assert found == {shown}
            seen.add(shown)
    assert seen == ENDINGS | {"released", "sending", "refused", "unconfirmed"}


def test_the_command_takes_the_word_of_its_table_and_of_its_json(site, contourd):
    site.take(series())
    site.actions.cancel(1)
    for state, ids in (("not sent", [1]), ("not all sent", [1]), ("sent", [])):
        listed = json.loads(contourd("jobs", "--state", state, "--json")[1])
        assert [job["id"] for job in listed] == ids


def test_an_unknown_state_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match=r"no state 'done'.* sent, "):
        JobFilter("done").query()
