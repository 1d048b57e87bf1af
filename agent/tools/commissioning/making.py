"""Make a commissioning report: every trial on every case, one case at a time."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from agent.archive import audit
from agent.archive.clinical.record import PatientRecord
from agent.archive.models.commissioning import (
    Case,
    CommissioningReport,
    ReportScope,
    stored_patient_ids,
)
from agent.archive.models.store import ModelStore
from agent.archive.patients import keys_for_patient_id
from agent.archive.states import Ruling
from agent.archive.store import Archive
from agent.archive.tables.commissioning_types import PARTIAL, CaseFigures, Omission, Score
from agent.common.hashing import digest
from agent.config.schema import Config
from agent.dicom.images.volumes import load_volume
from agent.intake.folders.survey import Survey
from agent.reports.agreement.commissioning import WORST
from agent.reports.agreement.commissioning_verdicts import verdicts_of
from agent.tools.commissioning.appraisal import Attempt, CaseScoring
from agent.tools.commissioning.cohort import CaseSeries, PastCase, cases_of, in_archive, in_folders
from agent.tools.commissioning.method import TrainingOverlap, criteria_of, method_of
from agent.tools.commissioning.pictures import picture_of
from agent.tools.commissioning.trials import Trial
from pipelines.contract import InputError

OnProgress = Callable[[Case, str, int, int], None]
"""Gets each case as it is done, the details of what was left out, its number, and the total."""


@dataclass
class ReportMaker:
    """Nothing is sent, and no job is opened on the node. With no `archive` there is no site."""

    site: Config
    archive: Archive | None
    scope: ReportScope
    actor: str
    survey: Survey = field(init=False)
    rules: set[str] = field(default_factory=set)
    worst: dict[tuple[str, str, str], list[tuple[float, Case]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.survey = Survey(self.site.limits)

    def report(self, files: Sequence[Path] | None, on_progress: OnProgress) -> CommissioningReport:
        """Report on some files, or else on the archive."""
        model_store = ModelStore(self.site.data_dir)
        models = {model.version: model for model in map(model_store.find, self.scope.models)}
        with TemporaryDirectory(prefix="contourd-") as scratch:
            trials = [
                Trial.within(Path(scratch, str(number)), self.site, model)
                for number, model in enumerate(list(models.values()) or [None])
            ]
            overlap = TrainingOverlap(trials)
            cases = []
            cohort = self.cohort(files, trials[0].without_pipelines)
            for pseudonym, past in cohort.items():
                case = Case(pseudonym, CaseFigures(), past.patient_id)
                if past.all_series and past.all_series[0].patient_key:
                    first = past.all_series[0]
                    case.patient_key = first.patient_key
                    case.file_id = min(first.stored, default=0)
                    case.scan_uid = first.uid
                omission = past.omission
                if not omission and overlap.include(past):
                    omission = Omission.LEARNT
                if omission:
                    case.figures = CaseFigures(omission=omission.name)
                    detail = past.detail
                else:
                    detail = self.score_case(case, past, trials)
                cases.append(case)
                on_progress(case, detail, len(cases), len(cohort))
            require_scores(cases)
            method = method_of(self.site, self.archive, trials, self.rules, overlap, files is None)
        structures = sorted({score.structure for case in cases for score in case.figures.scores})
        criteria = criteria_of(self.site.commissioning, structures)
        method = method.model_copy(update={"criteria": criteria})
        report = CommissioningReport(time.time(), self.actor, method, cases)
        report.method = method.model_copy(update={"verdicts": verdicts_of(report)})
        return report

    def cohort(self, files: Sequence[Path] | None, reader: Trial) -> dict[str, PastCase]:
        if files is None:
            assert self.archive
            with self.archive.reading() as db:
                self.scope.require_patients_among(stored_patient_ids(db))
            patients = in_archive(self.archive, self.scope)
        else:
            patients = in_folders(files, self.survey)
        self.scope.require_patients_among(patients)
        wanted = dict.fromkeys(self.scope.patient_ids or patients)
        cases = [
            past
            for patient_id in wanted
            if any(self.scope.covers(series.day) for series in patients[patient_id])
            for past in self.cases_of_patient(patient_id, patients[patient_id], reader)
            if any(self.scope.covers(series.day) for series in past.scans or patients[patient_id])
        ]
        if not cases:
            raise InputError(
                "No patient was found. A case needs a scan with a clinician's RTSTRUCT or SEG, in "
                "DICOM, within any dates that were given."
            )
        if self.archive and files is None:
            keys = sorted(
                {series.patient_key or "" for past in cases for series in past.all_series} - {""}
            )
            audit.note(self.archive, audit.REPORT_BEGUN, self.actor, patients=keys)
        return dict(under_pseudonyms(cases, patients))

    def cases_of_patient(
        self, patient_id: str, all_series: Sequence[CaseSeries], reader: Trial
    ) -> list[PastCase]:
        """Files that the node has not read, such as a folder's, get a record in a scratch index."""
        keys = self.keys_of(patient_id)
        if self.archive and all_series[0].patient_key:
            with self.archive.reading() as db:
                record = PatientRecord(db, patient_id)
                if is_settled(record):
                    return cases_of(self.archive, record, all_series, keys)
        files = [path for series in all_series for path in series.paths]
        with reader.run(files) as batch, batch.archive.reading() as db:
            return cases_of(batch.archive, PatientRecord(db, patient_id), all_series, keys)

    def keys_of(self, patient_id: str) -> Sequence[str]:
        if not self.archive:
            return []
        with self.archive.reading() as db:
            return db.scalars(keys_for_patient_id(patient_id)).all()

    def score_case(self, case: Case, past: PastCase, trials: Sequence[Trial]) -> str:
        """Fills in its figures and pictures. Returns the details of what is left out."""
        with ExitStack() as batches:
            try:
                files = [path for series in past.all_series for path in series.checked()]
                folders = {path.parent for path in files}
                files += [each for each in self.survey.lost if each.absolute().parent in folders]
                attempts = [Attempt(t, batches.enter_context(t.run(files))) for t in trials]
                scoring = CaseScoring(past, attempts, self.site.commissioning)
                scored = list(scoring.scored())
                case.figures, detail = scoring.figures([score for score, *_ in scored])
            except (InputError, FileNotFoundError) as error:  # retention may have been quicker
                case.figures = CaseFigures(omission=Omission.UNUSABLE.name)
                return str(error)
            self.rules.update(rule for each in attempts for rule in each.rules)
            scan_of = cache(lambda attempt: load_volume(attempt.result.stack))
            for score, attempt, contour in scored:
                if self.joins_the_worst(case, score):
                    result = attempt.result
                    name = score.structure
                    clinician_mask = scoring.roi(contour).rasterise(result.grid).mask
                    is_ct = result.job.series.modality == "CT"
                    case.pictures[name, score.model] = picture_of(
                        name, scan_of(attempt), is_ct, clinician_mask, result.judged[name]
                    )
        return detail

    def joins_the_worst(self, case: Case, score: Score) -> bool:
        """Whether a case is among the worst so far. If so, the best of those loses its picture."""
        if score.ruling not in (Ruling.EDITED, PARTIAL) or score.dice is None:
            return False
        key = score.structure, score.model
        worst = self.worst.setdefault((*key, score.ruling), [])
        worst.append((score.dice, case))
        worst.sort(key=lambda each: each[0])
        if len(worst) > WORST:
            worst.pop()[1].pictures.pop(key, None)
        return any(each is case for _, each in worst)


def is_settled(record: PatientRecord) -> bool:
    """Whether the node has read all of the patient's files, and drawn its conclusions."""
    if any(each.due_at is not None or each.outdated for each in record.patients):
        return False
    return not any(each.unrouted for each in record.series.values())


def under_pseudonyms(
    cases: Sequence[PastCase], patients: Mapping[str, Sequence[CaseSeries]]
) -> Iterator[tuple[str, PastCase]]:
    """The same patients get the same numbers again, in an order that tells nothing of them."""
    people = defaultdict(list)
    for past in cases:
        all_series = patients[past.patient_id] if past.patient_id else past.all_series
        people[digest(min(series.uid for series in all_series))].append(past)
    for number, key in enumerate(sorted(people), 1):
        scans = sorted(people[key], key=lambda past: [(s.day, s.uid) for s in past.scans])
        for place, past in enumerate(scans, 1):
            suffix = f".{place}" if len(scans) > 1 else ""
            yield f"P{number:02}{suffix}", past


def require_scores(cases: Sequence[Case]) -> None:
    if not any(case.figures.scores for case in cases):
        counts = Counter(Omission[case.figures.omission or ""] for case in cases)
        reasons = (f"{reason} ({count})" for reason, count in counts.most_common())
        raise InputError(" ".join(["No case could be scored.", *reasons]))
