import time

import numpy as np
import pytest
import toy
from pydicom import uid
from sqlalchemy import select, update

from agent.archive.tables import Delivery
from agent.delivery.outbox import apply
from agent.demo.tps import PlanningSystem
from agent.dimse.scu import Answer, Fate
from pipelines.imaging.geometry import upright
from tests.support.clocks import Clocks
from tests.support.patients.scans import series


class Scripted(PlanningSystem):
    """Gives its answers in turn, and then stores."""

    def __init__(self, site, answers, **options):
        super().__init__(site.path.parent / "tps", site.tps_port, **options)
        self.answers, self.offered = list(answers), []

    def on_store(self, event):
        self.offered.append(event.request.AffectedSOPInstanceUID)
        answer = self.answers.pop(0) if self.answers else super().on_store(event)
        if answer == "drop":
            event.assoc.abort()
            return 0
        return answer


def states(site):
    return [each["state"] for each in site.jobs()[0]["deliveries"]]


def test_a_result_waits_for_a_destination_that_is_down(site):
    site.take(series())
    site.deliver()
    assert "does not answer" in site.jobs()[0]["deliveries"][0]["message"]
    with Scripted(site, []) as tps:
        site.deliver()
    assert len(tps.received) == 3
    assert site.states() == ["sent"]


@pytest.mark.parametrize("trouble", [0xA700, 0x0110, 0xC211, "drop"])
def test_passing_trouble_is_retried_under_the_same_uid(site, trouble):
    site.take(series())
    with Scripted(site, [trouble]) as tps:
        site.deliver()
        assert states(site)[0] == "pending"
        site.deliver()
    assert states(site) == ["sent"] * 3
    assert len(set(tps.offered)) == 3


def test_a_refusal_is_final_and_blocks_no_other_object(site):
    site.take(series())
    with Scripted(site, [0xA900, 0xB000]):
        site.deliver()
    assert states(site) == ["refused", "sent", "sent"]
    assert site.states() == ["refused"]
    assert "not sent" in site.events()


def test_an_objection_is_reported_soon_and_becomes_a_refusal_after_a_day(site):
    site.take(series())
    with site.archive.reading() as db:
        delivery, events, waited = db.scalars(select(Delivery)).first(), [], 0
    while delivery.state == "pending":
        events.append(apply(delivery, Answer(Fate.OBJECTED)))
        waited += max(delivery.due_at - time.time(), 0)
    assert [event.name for event in events if event] == ["sending delayed", "not sent"]
    assert 24 <= waited / 3600 < 25


def test_a_retry_is_not_put_off_by_a_clock_that_stepped_back(site, tps):
    site.take(series())
    outbox = site.outbox()
    for ahead, is_sent in ((30, False), (3600, True)):
        with site.archive.writing() as db:
            db.execute(update(Delivery).values(due_at=time.time() + ahead))
        assert outbox.send_next() == is_sent


@pytest.mark.parametrize(
    ("classes", "expected"),
    [([uid.SegmentationStorage], ["refused", "sent", "refused"]), ([], ["refused"] * 3)],
)
def test_a_class_that_the_peer_lacks_is_refused_by_name(site, classes, expected):
    site.take(series())
    with Scripted(site, [], classes=classes):
        site.deliver()
    assert states(site) == expected
    assert "does not take RT Structure Set" in site.jobs()[0]["deliveries"][0]["message"]


def test_a_peer_that_does_not_know_us_is_tried_again(site):
    site.take(series())
    with Scripted(site, []) as tps:
        tps.ae.require_calling_aet = ["OTHER"]
        site.deliver()
    assert states(site) == ["pending"] * 3
    assert "It must know CONTOURD" in site.jobs()[0]["deliveries"][0]["message"]


@pytest.mark.parametrize(("teeth", "state"), [(3, "sent"), (1000, "refused")])
def test_an_explicit_only_peer_never_gets_a_broken_contour(site, teeth, state):
    array = np.zeros((10, 12, 4 * teeth + 6), np.float32)
    array[4, 2:8, 1 : 2 * teeth : 2] = array[4, 8, 1 : 2 * teeth] = toy.RIGHT
    array[4, 2:7, 2 * teeth + 2 : -2] = toy.LEFT
    array[6, 2:7, 2:7] = toy.STEM
    site.take(series(upright(array, (1, 1, 3), (0, 0, 0))))
    with Scripted(site, [], syntax=uid.ExplicitVRLittleEndian):
        site.deliver()
    assert states(site)[0] == state


def test_retries_back_off_from_seconds_to_a_minute(site, monkeypatch):
    site.take(series())
    Clocks(site, monkeypatch)
    with site.archive.reading() as db:
        delivery, waits = db.scalars(select(Delivery)).first(), []
        for _ in range(2000):
            before = time.time()
            apply(delivery, Answer(Fate.LATER))
            waits.append(round(delivery.due_at - before))
    assert waits[:3] == [2, 4, 8]
    assert waits[-1] == 60
    assert delivery.state == "pending"
