"""The node's work on folders: the same steps, over an index that lasts for one command."""

from __future__ import annotations

import shutil
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from sqlalchemy import select

from agent.archive.instances.filing import index_in_place
from agent.archive.instances.incomplete_series import note_lack
from agent.archive.models.approval import probation_records_at
from agent.archive.result_folder import PREVIEW
from agent.archive.states import JobState, Status
from agent.archive.store import Archive
from agent.archive.tables import Job, ModelApproval, Patient, Series
from agent.common.escaping import file_name
from agent.config.rules import Value
from agent.config.schema import PARTIES, Config, ConfigError
from agent.intake.folders.survey import Survey
from agent.intake.unreadable_objects import UNREADABLE
from agent.jobs.task import compute
from agent.jobs.workflow import perform
from agent.reports.listings.jobs import gist_of_job, list_job
from agent.reports.listings.series import SeriesListing, gist_of_series, list_series
from agent.results.encodings import EXTRAS, Edition, Editions
from agent.routing.router import Router
from agent.routing.settling import patients_to_route, route_all, unrouted_series
from agent.tools.worker_pool import Compute, Ending, begun
from pipelines.contract import Outcome
from pipelines.imaging.device_choice import choose_device

KEPT = (JobState.RELEASED, JobState.HELD)
TROUBLE = (JobState.HELD, JobState.FAILED, Status.UNUSABLE, Status.WAITING)


class SummaryRow(NamedTuple):
    patient_id: str
    study_date: str
    modality: str
    uid: str
    outcome: str
    details: str
    folder: str = ""
    models: str = ""
    notes: str = ""


class Batch:
    """With a `rule`, no other opens a job, and that one does even if it is off.

    A person chose these scans, so every CT counts as a simulator's, unless it works `as_the_node`.
    """

    def __init__(
        self,
        archive: Archive,
        config: Config | None,
        rule: str | None = None,
        as_the_node: bool = False,
    ) -> None:
        # Nothing is sent from here, so there are no peers. Their names for structures still count.
        settings = config or Config(data_dir=archive.folder)
        names = settings.spellings
        aliases = {name: tuple(k for k in names if names[k] == name) for name in names.values()}
        alone: dict[str, object] = {"stow": None, "shadow": False, "aliases": aliases}
        if not as_the_node:
            alone["simulators"] = ("*",)
        if rule and rule not in settings.rules:
            raise ConfigError(
                f"There is no rule {rule}. The rules are {', '.join(settings.rules)}."
            )
        if rule:
            alone["rules"] = {
                name: each.model_copy(update={"enabled": True})
                for name, each in settings.rules.items()
                if name == rule or each.store
            }
        self.config = settings.model_copy(update=alone | {kind: {} for kind in PARTIES})
        self.archive, self.survey = archive, Survey(settings.limits, archive.folder)
        choose_device(settings.jobs.device)
        self.router = Router(archive, self.config)

    def index(self, files: Iterable[Path]) -> None:
        index_in_place(self.archive, self.survey.headers(files))
        with self.archive.writing() as db:
            for series, awaited in self.survey.lacks():
                note_lack(db, series, awaited, UNREADABLE)

    def route(self) -> None:
        route_all(self.router)

    def waiting_jobs(self) -> list[int]:
        self.route()
        with self.archive.reading() as db:
            return list(db.scalars(select(Job.id).filter_by(state=JobState.QUEUED)))

    def jobs_by_patient(self) -> Iterator[int]:
        """Each patient is routed only when the jobs of those before have been taken."""
        settled, _ = unrouted_series(self.archive, 0, ())
        queued = select(Job.id).filter_by(state=JobState.QUEUED).join(Job.patient).order_by(Job.id)
        for patient_id, uids in patients_to_route(self.archive, settled).items():
            self.router.route(patient_id, uids)
            with self.archive.reading() as db:
                jobs = db.scalars(queued.where(Patient.patient_id == patient_id)).all()
            yield from jobs

    def settle(self) -> None:
        """Do all that the node would, but for previews and dose figures."""
        unseen = partial(compute, later=lambda _: None)
        while jobs := self.waiting_jobs():
            for job_id in jobs:
                perform(self.archive, lambda: self.config, job_id, unseen)

    def rounds(self, out: Path) -> Generator[Sequence[Ending]]:
        """The jobs of the scans, and then those that their results lead to."""
        jobs: Iterable[int] = self.jobs_by_patient()
        while jobs:
            with begun(jobs, lambda job, how: self.perform(job, out, how), self.config) as endings:
                yield endings
            jobs = self.waiting_jobs()

    def perform(self, job_id: int, out: Path, compute: Compute = compute) -> None:
        perform(self.archive, lambda: self.config, job_id, compute)
        with self.archive.reading() as db:
            job = db.get_one(Job, job_id)
        for state in KEPT:  # an earlier run's result for this very input
            shutil.rmtree(out / state / folder_name(job), ignore_errors=True)
        if job.state in KEPT and job.structures:
            source, target = self.archive.result_folder(job.id), out / job.state / folder_name(job)
            edition = Edition(holds=tuple(each.text for each in job.release_findings))
            (result := Editions(self.archive, job)).ensure(edition)
            shutil.copytree(source.edition(edition.name), target)
            for name in (PREVIEW, *result.files_for(edition, list(EXTRAS)).values()):
                shutil.copy(source.file(name), target)

    def series(self, with_jobs: bool = True) -> list[SeriesListing]:
        with self.archive.reading() as db:
            rows = db.scalars(select(Series).order_by(Series.first_arrival)).all()
        if not with_jobs:
            for row in rows:
                row.verdicts = [each.model_copy(update={"job": None}) for each in row.verdicts]
        return [list_series(row) for row in rows]

    def facts_of(self, uid: str) -> dict[str, Value]:
        view = self.router.catalogue.series(uid)
        return view.facts | self.router.catalogue.run_of(view).facts

    def summary(self) -> list[SummaryRow]:
        """A row for each job, and for each series that led to none."""
        rows = []
        for series in self.series():
            subject = series.patient_id, series.study_date, series.modality, series.uid
            ids = dict.fromkeys(verdict.job for verdict in series.verdicts if verdict.job)
            if not ids:
                rows.append(SummaryRow(*subject, series.status, gist_of_series(series)))
            with self.archive.reading() as db:
                for job in (db.get_one(Job, job_id) for job_id in ids):
                    if job.series_uid == series.uid:  # and not a further time point of it
                        rows.append(SummaryRow(*subject, *outcome_of(job)))
        return rows


def outcome_of(job: Job) -> tuple[str, str, str, str, str]:
    listed = list_job(job)
    folder = f"{job.state}/{folder_name(job)}" if job.state in KEPT and job.structures else ""
    notes = (each.text for each in listed.findings if each.outcome is Outcome.RELEASED)
    return job.state, gist_of_job(listed), folder, ", ".join(listed.models), " ".join(notes)


def folder_name(job: Job) -> str:
    return file_name(f"{job.patient.patient_id[:20]}_{job.rule}_{job.identity[:8]}")


@contextmanager
def open_batch(
    config: Config | None = None, rule: str | None = None, as_the_node: bool = False
) -> Iterator[Batch]:
    with (
        TemporaryDirectory(prefix="contourd-") as scratch,
        Archive(Path(scratch), scratch=True) as archive,
    ):
        with archive.writing() as db:
            for model, on_probation in (probation_records_at(config) if config else {}).items():
                db.add(ModelApproval(model=model, on_probation=on_probation))
        yield Batch(archive, config, rule, as_the_node)
