"""A job from start to end. `serve` and `run` both come this way."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable
from contextlib import suppress

import structlog
from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.clinical.sets import authors_of
from agent.archive.integrity import DamageError, unchanged
from agent.archive.jobs.orders import withdraw_predecessors
from agent.archive.jobs.transitions import move
from agent.archive.patients import mark_changed, read_again
from agent.archive.result_folder import REPORT
from agent.archive.states import UNFINISHED, JobState
from agent.archive.store import Archive
from agent.archive.tables import Instance, Job
from agent.common.disk import DISK_FULL
from agent.config.plugins import is_planning
from agent.config.schema import Config
from agent.config.structure_set import Template
from agent.jobs.deliveries import prepare_deliveries
from agent.jobs.earlier_decisions import EarlierDecisions
from agent.jobs.joined_rules import PartRequest
from agent.jobs.release import decide, release
from agent.jobs.task import JobOutput, Task
from pipelines.contract import Code, InputError
from pipelines.models import checksum

log = structlog.get_logger()


def perform(
    archive: Archive,
    settings: Callable[[], Config],
    job_id: int,
    compute: Callable[[Task], JobOutput],
) -> None:
    """Safe to repeat: nothing counts until the one transaction that ends the job."""
    with archive.writing() as db:
        if not (job := unfinished(db, job_id)):
            return
        move(job, JobState.RUNNING)
    log.info("job started", job=job.id, rule=job.rule, series=job.series_uid)
    started = time.monotonic()
    queued = round(max(time.time() - job.created_at, 0), 3)
    try:
        with unchanged(archive.files_of([each for ids in job.inputs.values() for each in ids])):
            report = compute(task_for(archive, settings(), job))
    except DamageError as error:
        report = JobOutput(error=f"{error} Then retry the job.", code=error.code)
    if report.code is Code.DISK_FULL:
        raise OSError(errno.ENOSPC, DISK_FULL)
    if report.error:
        fail(archive, job_id, report.error, report.code)
        return
    report.seconds = {"queue": queued, **report.seconds}
    if report.digests:
        report.digests[REPORT] = checksum(archive.result_folder(job.id).report)
    try:
        while not finish(archive, settings, job_id, report):
            log.info("decision changed", job=job.id)
    except InputError as error:
        fail(archive, job_id, str(error), error.code)
    log.info("job ended", job=job.id, seconds=round(time.monotonic() - started, 2))


def finish(
    archive: Archive, settings: Callable[[], Config], job_id: int, report: JobOutput
) -> bool:
    """Write the files to send, then end the job. False if the decision changed meanwhile."""
    config = settings()
    with archive.reading() as db, db.no_autoflush:
        if not (job := unfinished(db, job_id)):
            return True  # cancelled or revised meanwhile
        copy_report_into(job, report)
        expected = decide(db, config, job).state_for(job)
    deliveries = prepare_deliveries(archive, config, job) if expected is JobState.RELEASED else []
    with archive.writing() as db:
        if not (job := unfinished(db, job_id)):
            return True
        copy_report_into(job, report)
        decision = decide(db, config, job)
        if decision.state_for(job) is not expected or settings() is not config:
            db.rollback()
            return False
        decision.note_on(job)
        job.structures = EarlierDecisions(db, job, config.rules).marked_structures()
        details = {"job": job.id, "pipeline": job.pipeline, "outcome": decision.outcome}
        details["seconds"] = report.seconds
        details |= job.origin.model_dump(exclude={"shadowed", "guests"})
        if job.origin.guests:
            details["joined"] = list(job.origin.guests)
        if job.pulled:
            details["pulled"] = True
        audit.record(db, audit.COMPUTED, audit.NODE, job.series, **details)
        if job.structures:
            withdraw_predecessors(db, job)
        mark_changed(db, job.patient.patient_id)
        if expected is JobState.RELEASED:
            release(db, config, job, deliveries)
        else:
            move(job, expected)
    return True


def unfinished(db: Session, job_id: int) -> Job | None:
    job = db.get(Job, job_id)
    return job if job and job.state in UNFINISHED else None


def task_for(archive: Archive, config: Config, job: Job) -> Task:
    rule = config.rules.get(job.rule)
    models = {name: each.models for name, each in config.rules.items()}
    template = Template()
    with suppress(InputError):  # the job then fails on its pipeline, and says so
        if rule and is_planning(rule):
            template = config.template_named(rule.template)
    with archive.reading() as db:
        authors = authors_of(db, job.input_ids)
    return Task(
        job=job.id,
        identity=job.identity,
        pipeline=job.pipeline,
        revision=job.revision,
        patient_key=job.patient_key,
        inputs={name: archive.paths_of(ids) for name, ids in job.inputs.items()},
        data_dir=config.data_dir,
        folder=archive.result_folder(job.id),
        input_findings=job.input_findings,
        aliases=config.spellings,
        authors=dict(zip(archive.paths_of(list(authors)), authors.values(), strict=True)),
        models=models.get(job.rule),
        template=template,
        parts={
            name: PartRequest(pipeline=part.pipeline, models=models.get(name))
            for name, part in job.origin.guests.items()
        },
    )


def copy_report_into(job: Job, report: JobOutput) -> None:
    job.result_findings = report.findings
    job.structures = report.structures
    job.origin = report.origin.model_copy(update={"guests": job.origin.guests})
    job.digests = job.digests | report.digests


def fail(archive: Archive, job_id: int, reason: str, code: Code) -> None:
    with archive.writing() as db:
        if not (job := unfinished(db, job_id)):
            return
        move(job, JobState.FAILED, reason, code)
        mark_changed(db, job.patient.patient_id)
        if code is Code.DAMAGED_ON_DISK:  # its series gets the verdict, and others do without it
            used = select(Instance.series_uid).where(Instance.id.in_(job.input_ids))
            read_again(db, set(db.scalars(used)))
        pulled = {"pulled": True} if job.pulled else {}
        audit.record(db, audit.FAILED, audit.NODE, job.series, job=job.id, code=code, **pulled)
    log.error("job failed", job=job_id, code=code)
