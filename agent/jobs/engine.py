"""The one module that knows DBOS: a durable queue that resumes its jobs after a crash."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import structlog
from dbos import (
    DBOS,
    DBOSPortableJSONSerializer,
    SetEnqueueOptions,
    SetWorkflowID,
    WorkflowSerializationFormat,
)

from agent import NAME
from agent.archive.startup_checks import QUEUE_FILE
from agent.archive.tables import Job
from agent.config.schema import Config
from agent.jobs.queue_file import is_damage, require_sound, set_aside

log = structlog.get_logger()
Answer = TypeVar("Answer")
REBUILT = "The jobs are queued again from the index. Run `contourd verify`, and check the disk."
# Each has a worker of its own, so that no short job waits for one that takes an hour.
QUICK, SLOW = "jobs", "slow jobs"
QUEUES = (QUICK, SLOW)
# DBOS resumes only the work of its own version, which by default changes with every edit.
WORKFLOW_VERSION = "1"
NODE = "local"
MOST_RECOVERIES = 10
# Alone, the node wakes its queue itself. Workers on other machines have to ask.
ALONE_POLL_SECONDS, SHARED_POLL_SECONDS = 30, 0.5
GIVEN_UP = ("ERROR", "MAX_RECOVERY_ATTEMPTS_EXCEEDED")
SUCCESS = "SUCCESS"


class Engine:
    """`perform` gets a job's id and queue. A job that a crash cut short comes again."""

    def __init__(
        self,
        config: Config,
        perform: Callable[[int, str], None],
        worker: str | None,
        computes: bool,
    ) -> None:
        self.config = config
        self.perform = perform
        self.worker = worker
        self.computes = computes
        self.is_running = False
        self.file = None if config.database_url else config.data_dir / QUEUE_FILE
        # A job may still be running when its damaged queue is replaced.
        self.running_locks = {name: threading.Lock() for name in QUEUES}

    def start(self) -> None:
        if not self.is_running:
            self.replacing_if_damaged(self.launch, check=True)

    def replacing_if_damaged(self, use: Callable[[], Answer], check: bool = False) -> Answer:
        """A damaged queue gives way to an empty one. The index knows the jobs that it then lacks.

        `check` reads the whole file first, since DBOS's own threads swallow their errors.
        """
        try:
            if check and self.file:
                require_sound(self.file, must_exist=self.is_running)
            return use()
        except Exception as error:
            if not (self.file and is_damage(error)):
                raise
        self.is_running = False
        DBOS.destroy(destroy_registry=True)
        aside = set_aside(self.file)
        log.error("queue damaged", moved_to=str(aside), remedy=REBUILT)
        self.launch()
        return use()

    def launch(self) -> None:
        if self.is_running:
            return
        DBOS.destroy(destroy_registry=True)  # whatever a failed start left behind
        config = self.config
        queue = config.database_url or f"sqlite:///{self.file}"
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
        def step(job_id: int, queue: str) -> None:
            with self.running_locks[queue]:
                self.perform(job_id, queue)

        @DBOS.workflow(
            name="job",
            max_recovery_attempts=MOST_RECOVERIES,
            serialization_type=WorkflowSerializationFormat.PORTABLE,
        )
        def workflow(job_id: int, queue: str = QUICK) -> None:
            step(job_id, queue)

        self.workflow = workflow
        DBOS.listen_queues(list(QUEUES) if self.computes else [])
        DBOS.launch()
        seconds = SHARED_POLL_SECONDS if config.database_url else ALONE_POLL_SECONDS
        for name in QUEUES:
            DBOS.register_queue(
                name,
                worker_concurrency=1,
                polling_interval_sec=seconds,
                on_conflict="always_update",
            )
        self.is_running = True

    def submit(self, job: Job, queue: str = QUICK) -> None:
        """Submitting a job twice runs it once."""

        def enqueue() -> None:
            with SetWorkflowID(workflow_id(job)), SetEnqueueOptions(priority=job.priority):
                DBOS.enqueue_workflow(queue, self.workflow, job.id, queue)

        self.replacing_if_damaged(enqueue)

    def wake(self) -> None:
        for name in QUEUES:
            DBOS.wake_queue(name)

    def tidy(self, unfinished: Sequence[Job]) -> tuple[list[Job], list[Job]]:
        """Forget what is done. Returns the jobs that the queue gave up, and those that it lost."""
        states = self.replacing_if_damaged(forget_ended, check=True)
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


def forget_ended() -> dict[str, str]:
    """Returns each workflow's state as it was."""
    known = DBOS.list_workflows(load_input=False, load_output=False)
    states: dict[str, str] = {each.workflow_id: each.status for each in known}
    if ended := [key for key, state in states.items() if state in (SUCCESS, *GIVEN_UP)]:
        DBOS.delete_workflows(ended)
    return states


def workflow_id(job: Job) -> str:
    """With its number, since an erased patient's scan may come again."""
    return f"{job.identity}-{job.attempt}-{job.id}"
