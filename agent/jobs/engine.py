"""The one module that knows DBOS: a durable queue that resumes its jobs after a crash."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from dbos import (
    DBOS,
    DBOSPortableJSONSerializer,
    SetEnqueueOptions,
    SetWorkflowID,
    WorkflowSerializationFormat,
)

from agent import NAME
from agent.archive.tables import Job

QUEUE = "jobs"
# DBOS resumes only the work of its own version, which by default changes with every edit.
WORKFLOW_VERSION = "1"
MOST_RECOVERIES = 10
POLL_SECONDS = 0.25
GIVEN_UP = ["ERROR", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Engine:
    """`perform` gets a job's id. It may be called again for a job that a crash cut short."""

    def __init__(self, data_dir: Path, perform: Callable[[int], None]) -> None:
        DBOS(
            config={
                "name": NAME,
                "system_database_url": f"sqlite:///{data_dir / 'queue.sqlite'}",
                "application_version": WORKFLOW_VERSION,
                "serializer": DBOSPortableJSONSerializer(),
                "log_level": "CRITICAL",
            }
        )

        @DBOS.step(name="perform")
        def step(job_id: int) -> None:
            perform(job_id)

        @DBOS.workflow(
            name="job",
            max_recovery_attempts=MOST_RECOVERIES,
            serialization_type=WorkflowSerializationFormat.PORTABLE,
        )
        def workflow(job_id: int) -> None:
            step(job_id)

        self.workflow = workflow
        DBOS.launch()
        DBOS.register_queue(
            QUEUE,
            worker_concurrency=1,
            polling_interval_sec=POLL_SECONDS,
            on_conflict="always_update",
        )

    def submit(self, job: Job) -> None:
        """Submitting a job twice runs it once."""
        with SetWorkflowID(workflow_id(job)), SetEnqueueOptions(priority=job.priority):
            DBOS.enqueue_workflow(QUEUE, self.workflow, job.id)

    def given_up(self, jobs: Sequence[Job]) -> list[Job]:
        """Those of some submitted jobs that the engine will not run again."""
        by_id = {workflow_id(job): job for job in jobs}
        ended = DBOS.list_workflows(
            workflow_ids=list(by_id), status=GIVEN_UP, load_input=False, load_output=False
        )
        return [by_id[workflow.workflow_id] for workflow in ended]

    def stop(self) -> None:
        DBOS.destroy(destroy_registry=True)


def workflow_id(job: Job) -> str:
    return f"{job.identity}-{job.attempt}"
