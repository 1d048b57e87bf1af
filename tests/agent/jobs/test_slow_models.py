"""The time limit and the two queues. A stand-in takes the place of the worker's process."""

import itertools
import threading
from types import SimpleNamespace

import pytest

from agent.config.live import LiveConfig
from agent.dicom.write.synthetic import new_study
from agent.jobs import dispatcher, worker
from agent.jobs.workflow import perform
from tests.support import wait_until
from tests.support.networks.models import activate
from tests.support.patients.scans import series


class StandIn(worker.Worker):
    """`poll` gets the worker and its task, and says whether the answer is ready."""

    site = poll = None

    def spawn(self):
        def take(sent):
            self.task = worker.Task.model_validate_json(sent)

        self.pid, self.progress, self.process = (
            1,
            worker.Progress(),
            SimpleNamespace(is_alive=lambda: 1),
        )
        self.pipe = SimpleNamespace(
            send_bytes=take,
            poll=lambda _: self.poll(self.task),
            recv_bytes=lambda: self.site.compute(self.task).model_dump_json(),
        )

    def kill(self):
        pass


@pytest.mark.parametrize(
    ("fate", "state", "said"),
    [("goes on", "released", ""), ("hangs", "held", "time limit"), ("dies", "held", "crashed 3")],
)
def test_a_model_has_time_while_it_progresses_and_fails_alone(site, monkeypatch, fate, state, said):
    minutes = itertools.count()

    def poll(self, task):
        if fate == "goes on" or not self.progress.part:
            self.progress.advance("slow")
        if fate == "dies" and not task.broken:
            raise EOFError
        return task.broken or next(minutes) > 120

    monkeypatch.setattr(worker, "time", SimpleNamespace(monotonic=lambda: 60 * next(minutes)))
    monkeypatch.setattr(StandIn, "poll", poll)
    monkeypatch.setattr(StandIn, "site", site)
    site.configure(pipeline="toy-several")
    activate(site, "slow", "Brainstem")
    site.receive(series())
    site.route()
    run = StandIn(site.config).run
    perform(site.archive, lambda: site.config, 1, lambda task: run(task, lambda: True))
    (job,) = site.jobs()
    assert job["state"] == state
    assert len(job["structures"]) == 3
    assert [said in each["text"] for each in job["findings"]] == [True] * bool(said)


def test_a_short_job_passes_one_with_a_slow_model(site, monkeypatch):
    go_on = threading.Event()
    monkeypatch.setattr(dispatcher, "Worker", StandIn)
    monkeypatch.setattr(StandIn, "poll", lambda _, task: task.job == 2 or go_on.wait(0.05))
    monkeypatch.setattr(StandIn, "site", site)
    short = '[rules.short]\npipeline = "toy"\nwhen.PatientID = "SHORT"'
    site.configure(short, rule='when.PatientID = "LONG"', pipeline="toy-several")
    activate(site, "slow", "Brainstem")
    with dispatcher.Dispatcher(site.archive, LiveConfig(site.path)) as queue:
        for patient, states in (("LONG", ["running"]), ("SHORT", ["running", "sending"])):
            site.receive(series(study=new_study(patient)))
            site.route()
            wait_until(lambda wanted=states: (queue.feed(), site.states())[1] == wanted)
        go_on.set()
        wait_until(lambda: site.states() == ["sending"] * 2)
