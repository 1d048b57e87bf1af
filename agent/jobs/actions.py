"""What a person can do to a job. A running node picks the change up from the index."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.clinical.baselines import add_baseline
from agent.archive.jobs.cancellations import cancel_deliveries
from agent.archive.jobs.orders import STANDING, repeat
from agent.archive.jobs.storage_commitment import waive
from agent.archive.jobs.transitions import move
from agent.archive.patients import mark_changed
from agent.archive.states import UNDECIDED, UNFINISHED, DeliveryState, JobState, Status
from agent.archive.store import Archive
from agent.archive.tables import BaselineRecord, Instance, Job
from agent.config.schema import Config
from agent.jobs.release import decide, release
from agent.jobs.retry_effects import effects_of_retry
from agent.reports.listings.jobs import JobListing, list_job
from pipelines.contract import Code, InputError


def find_job(db: Session, job_id: int, *states: JobState, verb: str = "") -> Job:
    job = db.get(Job, job_id) if 0 < job_id < 2**31 else None
    if job is None:
        raise InputError(f"There is no job {job_id}. `contourd jobs` lists them.")
    if states and job.state not in states:
        raise InputError(
            f"Job {job_id} is {job.state}. Only a job that is {' or '.join(states)} can be {verb}."
        )
    return job


def refuse_if_new_clashes(new_clashes: Sequence[str], job: Job) -> None:
    if new_clashes:
        raise InputError(
            f"Since job {job.id} was held: {' '.join(new_clashes)} "
            "Check that, then release it again."
        )


def successor_of(db: Session, job: Job) -> int | None:
    """The newest job that stands in this one's place."""
    later = select(Job.id).where(Job.slot == job.slot, Job.id > job.id, Job.state.in_(STANDING))
    if not job.pulled:
        later = later.where(~Job.pulled | (Job.state == JobState.RELEASED))
    return db.scalars(later.order_by(Job.id.desc())).first()


def refuse_if_outdated(db: Session, job: Job) -> None:
    if job.is_refiled:
        raise InputError(f"The scan of job {job.id} has since been sent as another patient's.")
    if successor := successor_of(db, job):
        raise InputError(f"Job {successor} revises job {job.id}. Use that one.")
    # A set may be sent again with the same contours, as on approval. Its job is still wanted.
    is_wanted = any(each.job == job.id for each in job.series.verdicts)
    replaced = select(Instance.id).where(Instance.id.in_(job.input_ids), ~Instance.current)
    retired = select(BaselineRecord.id).where(
        BaselineRecord.drawing_id.in_(job.input_ids), BaselineRecord.retired
    )
    if (db.scalars(replaced).first() and not is_wanted) or db.scalars(retired).first():
        raise InputError(f"An input of job {job.id} has since been replaced or retired.")
    if job.series.status == Status.REMOVED:
        raise InputError(f"Retention has removed the images of job {job.id}. Send them again.")
    if job.removed and job.has_carried and not all(job.inputs.values()):
        raise InputError(
            f"Retention has removed the earlier scan or structure set that job {job.id} used. Send "
            "both scans and the set again."
        )


def job_to_retry(db: Session, job_id: int) -> Job:
    ended = [state for state in JobState if state not in (*UNFINISHED, JobState.JOINED)]
    job = find_job(db, job_id, *ended, verb="retried")
    refuse_if_outdated(db, job)
    status = job.series.status
    if status in (Status.ARRIVING, Status.WAITING, Status.UNUSABLE):
        raise InputError(f"The series of job {job_id} is now {status}. `contourd series` says why.")
    for verdict in job.series.verdicts:
        if verdict.rule == job.rule and verdict.code is Code.NOT_A_PLANNING_CT:
            raise InputError(f"Job {job_id} cannot be retried. {' '.join(verdict.reasons)}")
    return job


def job_to_release(db: Session, job_id: int) -> Job:
    job = find_job(db, job_id, *UNDECIDED, verb="released")
    refuse_if_outdated(db, job)
    if not job.structures:
        raise InputError(f"Job {job_id} has no contours. Check its scan, then reject it.")
    return job


def job_to_resend(db: Session, config: Config, job_id: int, destination: str | None = None) -> Job:
    job = find_job(db, job_id, JobState.RELEASED, verb="resent")
    if config.shadow:
        raise InputError("The node is in shadow mode, and sends nothing.")
    if job.removed:
        raise InputError(f"Retention has removed the result of job {job_id}. Retry it.")
    known = config.destinations_of(job.rule)
    if not known or destination not in (None, *known):
        raise InputError(f"The destinations of job {job_id} are: {', '.join(known) or 'none'}.")
    refuse_if_outdated(db, job)
    return job


def left_out_of(job: Job, only: Sequence[str]) -> list[str]:
    """What a person left out before, of this job or an earlier one, stays out unless named."""
    names = [each.name for each in job.structures]
    named = {each.label(): each.name for each in job.structures} | {n: n for n in names}
    wanted = only or [each.name for each in job.structures if not each.is_declined]
    chosen = {named.get(name, name.replace("~", "")) for name in wanted}
    if unknown := chosen - set(names):
        raise InputError(f"Job {job.id} has no {min(unknown)}. It has {', '.join(names)}.")
    left_out = sorted(set(names) - chosen)
    drawn = [each for each in job.structures if each.name in chosen and each.cm3]
    if all(each.lacks(left_out) for each in drawn):
        causes = (f"{e.name} is empty without {', '.join(e.lacks(left_out))}." for e in drawn)
        raise InputError(" ".join(["Choose at least one structure that is not empty.", *causes]))
    return left_out


@dataclass(frozen=True)
class Actions:
    """A `dry_run` makes every check, and changes nothing in the index."""

    archive: Archive
    config: Config
    actor: str
    dry_run: bool = False

    @contextmanager
    def changing(self) -> Iterator[Session]:
        with self.archive.writing() as db:
            trial = db.begin_nested()
            yield db
            db.flush()
            if self.dry_run:
                db.expunge_all()
                trial.rollback()

    def show(self, job_id: int) -> JobListing:
        with self.changing() as db:
            job = find_job(db, job_id)
            audit.record(db, audit.VIEWED, self.actor, job.series, job=job.id)
            return list_job(job)

    def effects_of_retry(self, job_id: int) -> list[str]:
        """What `retry` would do to what has been sent or waits. It refuses as `retry` would."""
        with self.archive.reading() as db:
            return list(effects_of_retry(db, self.config, job_to_retry(db, job_id)))

    def retry(self, job_id: int) -> Job:
        """Compute the same input again with today's models, as a new job."""
        with self.changing() as db:
            job = job_to_retry(db, job_id)
            again = repeat(db, job, [n for n, rule in self.config.rules.items() if rule.enabled])
            audit.record(db, audit.RETRIED, self.actor, job.series, job=job.id, successor=again.id)
        return again

    def release(self, job_id: int, only: Sequence[str] = ()) -> list[str]:
        """Release a held result, or `only` some of its structures. Returns where it goes."""
        from agent.jobs.baseline_from_result import baseline_from
        from agent.jobs.deliveries import prepare_deliveries, without_doubles

        with self.changing() as db:
            job = job_to_release(db, job_id)
            decision = decide(db, self.config, job)
            new_clashes = decision.new_clashes_for(job)
            decision.note_on(job)
        refuse_if_new_clashes(new_clashes, job)
        left_out = left_out_of(job, only)
        deliveries = prepare_deliveries(self.archive, self.config, job, self.actor, left_out)
        places = sorted({each.destination for each in deliveries})
        baseline = None
        if job.is_proposal and not self.dry_run:
            baseline = baseline_from(self.archive, job, left_out, self.actor)
        with self.changing() as db:
            job = job_to_release(db, job_id)
            refuse_if_new_clashes(decide(db, self.config, job).new_clashes_for(job), job)
            if not left_out:
                deliveries = list(without_doubles(job, deliveries))
            release(db, self.config, job, deliveries, self.actor, left_out)
            if baseline:
                add_baseline(db, baseline)
                mark_changed(db, job.patient.patient_id)
        return places

    def confirmation(
        self, opening: str, job_id: int, places: Sequence[str], only: Sequence[str]
    ) -> str:
        """What a release did, and what was left out beyond the person's choice of `only`."""
        sentences = [f"{opening} to {', '.join(places)}." if places else f"{opening}."]
        with self.archive.reading() as db:
            job = find_job(db, job_id)
            structures = job.structures
            if job.is_training_case:
                sentences.append("It is kept as a training case.")
            elif not places:
                sentences.append("It is not sent to any destination.")
            if job.is_proposal:
                sentences.append("Its glands are kept as the patient's baseline.")
        declined = [each.name for each in structures if each.is_declined]
        if declined and not only:
            sentences.append(f"Left out, as before: {', '.join(declined)}.")
        if emptied := [each.name for each in structures if each.emptied]:
            sentences.append(
                "These are empty, since they are derived from what is left out: "
                f"{', '.join(emptied)}."
            )
        return " ".join(sentences)

    def reject(self, job_id: int, reason: str) -> None:
        if not reason.strip():
            raise InputError("Give a reason.")
        with self.changing() as db:
            # Labels that turn out to be wrong must be able to leave the training cases.
            also = [JobState.RELEASED] if find_job(db, job_id).is_training_case else []
            job = find_job(db, job_id, *UNDECIDED, *also, verb="rejected")
            move(job, JobState.REJECTED, reason, Code.BY_A_PERSON)
            cancel_deliveries(db, job.deliveries, "The job was rejected.", self.actor)
            waive(job.deliveries, "The job was rejected.")
            mark_changed(db, job.patient.patient_id)
            audit.record(db, audit.REJECTED, self.actor, job.series, reason, job=job.id)

    def resend(self, job_id: int, destination: str | None = None) -> list[str]:
        """Send the same objects again. A destination that never had them gets its own edition."""
        from agent.jobs.deliveries import prepare_deliveries

        with self.archive.reading() as db:
            job = job_to_resend(db, self.config, job_id, destination)
        left_out = [each.name for each in job.structures if each.is_declined]
        deliveries = prepare_deliveries(self.archive, self.config, job, job.released_by, left_out)
        deliveries = [each for each in deliveries if destination in (None, each.destination)]
        chosen = sorted({each.destination for each in deliveries})
        with self.changing() as db:
            job = job_to_resend(db, self.config, job_id, destination)
            # Asking again must not hide how long a destination has been down.
            waiting = (each for each in job.deliveries if each.state == DeliveryState.PENDING)
            since = {each.destination: each.queued_at for each in waiting}
            for delivery in deliveries:
                delivery.queued_at = since.get(delivery.destination, time.time())
            earlier = [each for each in job.deliveries if each.destination in chosen]
            cancel_deliveries(db, earlier, "It was queued again.", self.actor)
            job.deliveries.extend(deliveries)
            audit.record(db, audit.RESENT, self.actor, job.series, job=job.id, destinations=chosen)
        return chosen

    def cancel(self, job_id: int) -> None:
        """Stop a job that is computing, or give up what a released one has not delivered."""
        with self.changing() as db:
            job = find_job(db, job_id, *UNFINISHED, JobState.RELEASED, verb="cancelled")
            why = f"Cancelled by {self.actor}."
            if job.state in UNFINISHED:
                move(job, JobState.CANCELLED, why, Code.BY_A_PERSON)
            else:
                cancelled = cancel_deliveries(db, job.deliveries, why, self.actor)
                waived = waive(job.deliveries, why)
                if not (cancelled or waived):
                    raise InputError(f"Job {job_id} has nothing left to send.")
            audit.record(db, audit.CANCELLED, self.actor, job.series, job=job.id)
