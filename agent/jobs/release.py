"""Whether a result may go out. Every way out asks `decide`, in the transaction that lets it go."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from agent.archive import audit
from agent.archive.jobs.cancellations import cancel_deliveries
from agent.archive.jobs.orders import withdraw_predecessors
from agent.archive.jobs.transitions import move
from agent.archive.models.approval import on_probation
from agent.archive.states import JobState, Purpose
from agent.archive.tables import Delivery, Instance, Job, Series
from agent.archive.tables.json_types import StructureSummary
from agent.config.schema import Config
from agent.inputs.checks.identity import identity_clashes, mark_of
from agent.jobs.earlier_decisions import EarlierDecisions
from pipelines.contract import Code, Finding, Outcome
from pipelines.quality import hold, outcome_of

REFILED = "Its scan has since been sent again as another patient's."


@dataclass(frozen=True)
class Decision:
    """`holds` come from the settings, the patient's identity and people's decisions, as of now.

    `clashes` are those of them that concern the identity, by a digest of the other series.
    """

    outcome: Outcome
    holds: Sequence[Finding]
    clashes: dict[str, list[str]]

    def state_for(self, job: Job) -> JobState:
        """How the job ends. A pulled cohort's neither goes out, nor calls for a person."""
        is_kept = job.pulled and self.outcome is not Outcome.SKIPPED
        return JobState.KEPT if is_kept else JobState(self.outcome)

    def note_on(self, job: Job) -> None:
        job.release_findings = list(
            {each.text: each for each in (*job.release_findings, *self.holds)}.values()
        )
        job.clashes = sorted({*job.clashes, *self.clashes})

    def new_clashes_for(self, job: Job) -> list[str]:
        """The clashes that whoever looked at the job cannot have seen."""
        unseen = (texts for key, texts in self.clashes.items() if key not in job.clashes)
        return list(dict.fromkeys(text for texts in unseen for text in texts))


def decide(db: Session, config: Config, job: Job) -> Decision:
    if not job.structures:  # a person must still hear of a scan that may be filed wrongly
        doubted = (each.outcome for each in job.result_findings if each.code is Code.ANOTHER_PERSON)
        return Decision(Outcome.HELD if Outcome.HELD in doubted else Outcome.SKIPPED, [], {})
    clashes = {"refiled": [REFILED]} if job.is_refiled else clashes_of(db, job)
    texts = dict.fromkeys(text for clash in clashes.values() for text in clash)
    holds = [hold(Code.IDENTITY_CLASH, text) for text in texts]
    holds += EarlierDecisions(db, job, config.rules).holds()
    holds += reviews_due(db, config, job)
    return Decision(outcome_of([*job.input_findings, *job.result_findings, *holds]), holds, clashes)


def clashes_of(db: Session, job: Job) -> dict[str, list[str]]:
    """A former name on a pulled study does not hold today's result, unless that rests on it."""
    clashes = identity_clashes(db, job.series)
    if clashes and not job.pulled:
        used = select(Instance.series_uid).where(Instance.id.in_(job.input_ids))
        pulled = select(Series).filter_by(patient_key=job.patient_key, purpose=Purpose.COHORT)
        apart = Series.study_uid != job.series.study_uid, Series.uid.not_in(used)
        for other in db.scalars(pulled.where(*apart)):
            clashes.pop(mark_of(other), None)
    return clashes


def reviews_due(db: Session, config: Config, job: Job) -> Iterator[Finding]:
    for name in (job.rule, *job.origin.guests):
        called = "The rule" if name == job.rule else f"The rule {name}"
        if not (rule := config.rules.get(name)):
            yield hold(Code.BAD_SETTINGS, f"The settings no longer have the rule {name}.")
        elif rule.release == "review":
            yield hold(Code.REVIEW_RULE, f"{called} holds every result for review.")
        elif job.rule in config.rules and (
            barred := config.destinations_of(job.rule).keys() - config.destinations_of(name)
        ):
            yield hold(Code.BAD_SETTINGS, f"{called} no longer sends to {min(barred)}.")
    for model in on_probation(db, job.origin.models):
        yield hold(Code.MODEL_UNPROVEN, f"The model {model} has not been approved at this site.")


def release(
    db: Session,
    config: Config,
    job: Job,
    deliveries: Sequence[Delivery],
    person: str | None = None,
    left_out: Sequence[str] = (),
) -> None:
    move(job, JobState.RELEASED)
    job.released_by = person
    job.origin = job.origin.model_copy(update={"shadowed": config.shadow})
    job.structures = [as_released(each, left_out) for each in job.structures]
    job.deliveries.extend(deliveries)
    if job.pulled:  # until now it has left the scan's ordinary results alone
        withdraw_predecessors(db, job)
    audit.record(
        db,
        audit.RELEASED,
        person or audit.NODE,
        job.series,
        job=job.id,
        structures=[each.untyped_name for each in job.structures if each.released],
        destinations=sorted({delivery.destination for delivery in deliveries}),
    )


def as_released(structure: StructureSummary, left_out: Sequence[str]) -> StructureSummary:
    is_emptied = bool(structure.lacks(left_out))
    is_released = structure.name not in left_out and not is_emptied
    return structure.model_copy(update={"released": is_released, "emptied": is_emptied or None})


def reconsider(db: Session, config: Config, job: Job) -> None:
    """Before a result that has waited is sent. A person's release stands for all that they saw."""
    decision = decide(db, config, job)
    was_reviewed = (
        job.release_findings
        or outcome_of([*job.input_findings, *job.result_findings]) is Outcome.HELD
    )
    unseen_holds = decision.new_clashes_for(job) if was_reviewed else decision.holds
    if unseen_holds:
        decision.note_on(job)
        cancel_deliveries(db, job.deliveries, "It was held again.")
        move(job, JobState.HELD)
        audit.record(db, audit.HELD_AGAIN, audit.NODE, job.series, job=job.id)
    elif job.rule in config.rules:
        dropped = config.destinations.keys() - config.destinations_of(job.rule)
        unwanted = [each for each in job.deliveries if each.destination in dropped]
        cancel_deliveries(db, unwanted, "The rule no longer sends to this destination.")
