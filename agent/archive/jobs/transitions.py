"""A job's states, and the one function that changes them."""

from __future__ import annotations

import time

from agent.archive.states import UNDECIDED, UNFINISHED, JobState
from agent.archive.tables import Job
from pipelines.contract import Code

STOPPED = (JobState.FAILED, JobState.CANCELLED, JobState.WITHDRAWN)
COMPUTED = (JobState.RELEASED, *UNDECIDED, JobState.SKIPPED)
TRANSITIONS = {
    JobState.QUEUED: (JobState.RUNNING, JobState.JOINED, *STOPPED),
    # It runs again after a crash, and a pulled cohort's may give way to today's.
    JobState.RUNNING: (*UNFINISHED, *COMPUTED, *STOPPED),
    **dict.fromkeys(UNDECIDED, (JobState.RELEASED, JobState.REJECTED, JobState.WITHDRAWN)),
    # Held again before it has gone out, or rejected as a training case.
    JobState.RELEASED: (JobState.HELD, JobState.REJECTED, JobState.WITHDRAWN),
}


def move(job: Job, state: JobState, reason: str | None = None, code: Code | None = None) -> None:
    if state not in TRANSITIONS.get(JobState(job.state), ()):
        raise ValueError(f"A job that is {job.state} cannot become {state}.")
    if job.state in UNFINISHED and state in (*COMPUTED, JobState.FAILED, JobState.JOINED):
        job.finished_at = time.time()
    if (job.state, state) == (JobState.RELEASED, JobState.HELD):
        job.held_again_at = time.time()
    job.state, job.reason, job.reason_code = state, reason, code
