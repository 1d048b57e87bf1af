"""The one module that knows DBOS: a durable queue that resumes its jobs after a crash."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dbos import (
    DBOS,
    DBOSPortableJSONSerializer,
    SetEnqueueOptions,
    SetWorkflowID,
    WorkflowSerializationFormat,
)

from agent import NAME
from agent.archive.tables import Job
from agent.config import Config

QUEUE = "jobs"
# DBOS resumes only the work of its own version, which by default changes with every edit.
WORKFLOW_VERSION = "1"
NODE = "local"
MOST_RECOVERIES = 10
# Alone, the node wakes its queue itself. Workers on other machines have to ask.
ALONE_POLL_SECONDS, SHARED_POLL_SECONDS = 30, 0.5
GIVEN_UP = ("ERROR", "MAX_RECOVERY_ATTEMPTS_EXCEEDED")
SUCCESS = "SUCCESS"


class Engine:
    """`perform` gets a job's id. It may be called again for a job that a crash cut short."""

    def __init__(
        self, config: Config, perform: Callable[[int], None], worker: str | None, computes: bool
    ) -> None:
        self.config, self.perform, self.worker, self.computes = config, perform, worker, computes
        self.is_running = False

    def start(self) -> None:
        if self.is_running:
            return
        DBOS.destroy(destroy_registry=True)  # whatever a failed start left behind
        config = self.config
        queue = config.database_url or f"sqlite:///{config.data_dir / 'queue.sqlite'}"
        DBOS(
            config={
                "name": NAME,
                "system_database_url": queue,
                "sys_db_pool_size": 5,
                "application_version": WORKFLOW_VERSION,
                "executor_id": self.worker or NODE,
                "serializer": DBOSPortableJSONSerializer(),
                "notification_listener_polling_interval_sec": 0.3,  # a stop waits this long
                "log_level": "CRITICAL",
            }
        )

        @DBOS.step(name="perform")
        def step(job_id: int) -> None:
            self.perform(job_id)

        @DBOS.workflow(
            name="job",
            max_recovery_attempts=MOST_RECOVERIES,
            serialization_type=WorkflowSerializationFormat.PORTABLE,
        )
        def workflow(job_id: int) -> None:
            step(job_id)

        self.workflow = workflow
        DBOS.listen_queues([QUEUE] if self.computes else [])
        DBOS.launch()
        DBOS.register_queue(
            QUEUE,
            worker_concurrency=1,
            polling_interval_sec=SHARED_POLL_SECONDS if config.database_url else ALONE_POLL_SECONDS,
            on_conflict="always_update",
        )
        self.is_running = True

    def submit(self, job: Job) -> None:
        """Submitting a job twice runs it once."""
        with SetWorkflowID(workflow_id(job)), SetEnqueueOptions(priority=job.priority):
            DBOS.enqueue_workflow(QUEUE, self.workflow, job.id)

    def wake(self) -> None:
        DBOS.wake_queue(QUEUE)

    def tidy(self, unfinished: Sequence[Job]) -> tuple[list[Job], list[Job]]:
        """Forget what is done. Returns those of some jobs that were given up, and those lost."""
        known = DBOS.list_workflows(load_input=False, load_output=False)
        states = {each.workflow_id: each.status for each in known}
        if ended := [key for key, state in states.items() if state in (SUCCESS, *GIVEN_UP)]:
            DBOS.delete_workflows(ended)
        return (
            [job for job in unfinished if states.get(workflow_id(job)) in GIVEN_UP],
            [job for job in unfinished if workflow_id(job) not in states],
        )

    def take_back(self, worker: str) -> None:
        """Put a dead worker's job back into the queue."""
        DBOS.recover_workflows([worker])

    def stop(self) -> None:
        if self.is_running:
            self.is_running = False
            DBOS.destroy(destroy_registry=True)


def workflow_id(job: Job) -> str:
    """With its number, since an erased patient's scan may come again."""
    return f"{job.identity}-{job.attempt}-{job.id}"
