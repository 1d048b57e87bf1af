"""The node's work on folders: the same steps, over an index that lasts for one command."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select

from agent.archive.filing import index_in_place
from agent.archive.probation import on_probation_at
from agent.archive.shortfalls import note_lack
from agent.archive.store import PREVIEW, Archive
from agent.archive.tables import Job, JobState, Series, Standing, Status
from agent.common.escaping import file_name
from agent.config.schema import Config
from agent.intake.lost_objects import UNREADABLE
from agent.intake.survey import Survey
from agent.jobs.task import compute
from agent.jobs.workflow import perform
from agent.reports.listings import Listing, gist_of_job, gist_of_series, list_job, list_series
from agent.results.encodings import Edition, Editions
from agent.routing.router import Router

KEPT = (JobState.RELEASED, JobState.HELD)
TROUBLE = (JobState.HELD, JobState.FAILED, Status.UNUSABLE, Status.WAITING)


class Batch:
    def __init__(self, archive: Archive, config: Config | None, rule: str | None) -> None:
        # Nothing is sent from here, so there are no peers.
        settings = config or Config(data_dir=archive.folder)
        self.config = settings.model_copy(update={"peers": {}, "folders": {}, "shadow": False})
        self.archive, self.survey = archive, Survey(settings.limits, archive.folder)
        self.router = Router(archive, self.config, rule)
        with archive.writing() as db:
            untried = on_probation_at(config) if config else []
            db.add_all(Standing(model=model, on_probation=True) for model in untried)

    def index(self, files: Iterable[Path]) -> None:
        for header in self.survey.headers(files):
            index_in_place(self.archive, header)
        with self.archive.writing() as db:
            for series, awaited in self.survey.lacks():
                note_lack(db, series, awaited, UNREADABLE)

    def route(self) -> None:
        query = select(Series.uid).filter_by(unrouted=True).order_by(Series.first_arrival)
        while True:
            with self.archive.reading() as db:
                if (uid := db.scalars(query).first()) is None:
                    return
            self.router.route(uid)

    def waiting_jobs(self) -> list[int]:
        self.route()
        with self.archive.reading() as db:
            return list(db.scalars(select(Job.id).filter_by(state=JobState.QUEUED)))

    def perform(self, job_id: int, out: Path) -> None:
        perform(self.archive, lambda: self.config, job_id, compute)
        with self.archive.reading() as db:
            job = db.get_one(Job, job_id)
        for state in KEPT:  # an earlier run's result for this very input
            shutil.rmtree(out / state / folder_name(job), ignore_errors=True)
        if job.state in KEPT:
            source, target = self.archive.job_folder(job.id), out / job.state / folder_name(job)
            edition = Edition(holds=tuple(each["text"] for each in job.holds))
            Editions(self.archive, job).ensure(edition)
            shutil.copytree(source / edition.name, target)
            shutil.copy(source / PREVIEW, target)

    def series(self) -> list[Listing]:
        with self.archive.reading() as db:
            rows = db.scalars(select(Series).order_by(Series.first_arrival))
            return [list_series(row) for row in rows]

    def summary(self) -> list[Listing]:
        """A row for each job, and for each series that led to none."""
        rows = []
        for series in self.series():
            row = {key: series[key] for key in ("patient_id", "study_date", "modality", "uid")}
            ids = [verdict["job"] for verdict in series["verdicts"] if verdict["job"]]
            if not ids:
                details = gist_of_series(series)
                row |= {"outcome": series["status"], "details": details}
                rows.append(row | {"folder": "", "models": "", "notes": ""})
            with self.archive.reading() as db:
                for job in (db.get_one(Job, job_id) for job_id in ids):
                    if job.series_uid != series["uid"]:
                        continue  # a further time point of that job's series
                    folder = f"{job.state}/{folder_name(job)}" if job.state in KEPT else ""
                    listed = list_job(job)
                    row |= {"outcome": job.state, "details": gist_of_job(listed), "folder": folder}
                    notes = " ".join(notes_on(listed))
                    rows.append(row | {"models": ", ".join(listed["models"]), "notes": notes})
        return rows


def notes_on(job: Listing) -> list[str]:
    return [each["text"] for each in job["findings"] if each["outcome"] == JobState.RELEASED]


def folder_name(job: Job) -> str:
    return file_name(f"{job.patient.patient_id[:20]}_{job.rule}_{job.identity[:8]}")


@contextmanager
def open_batch(config: Config | None = None, rule: str | None = None) -> Iterator[Batch]:
    with (
        TemporaryDirectory(prefix="contourd-") as scratch,
        Archive(Path(scratch), scratch=True) as archive,
    ):
        yield Batch(archive, config, rule)
