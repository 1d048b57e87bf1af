"""Score each model on one past case, from the reviews and doses in its trial's scratch index."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sqlalchemy import select

from agent.archive.states import JobState, Ruling, Status
from agent.archive.tables import Instance, Job, Review
from agent.archive.tables.commissioning_types import MISSED, CaseFigures, Omission, Score
from agent.dicom.files import items, text
from agent.dicom.structures.approval import rejection_of
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.reports.agreement.monthly import SCORES, dose_differences
from agent.reports.listings.series import gist_of_series
from agent.results.encodings import Editions
from agent.tools.batch import Batch
from agent.tools.commissioning.cohort import PastCase
from agent.tools.commissioning.trials import Trial
from pipelines.contract import Outcome

Contour = tuple[Path, int]  # a set, and an ROI's number in it


class Attempt:
    """One trial on one case. Of several jobs, it is the one that the clinician's set reviews."""

    def __init__(self, trial: Trial, batch: Batch) -> None:
        self.trial = trial
        self.batch = batch
        with batch.archive.reading() as db:
            reviews = db.execute(select(Review, Instance.path).join(Instance)).all()
            jobs = db.scalars(select(Job).order_by(Job.id)).all()
            self.doses = dose_differences(db)
        reviewed = {review.job_id for review, _ in reviews}
        self.job = max(
            jobs, key=lambda job: (job.id in reviewed, len(job.structures)), default=None
        )
        self.reviews = {
            (Path(path), each.roi): each
            for each, path in reviews
            if self.job and each.job_id == self.job.id
        }

    @cached_property
    def result(self) -> Editions:
        assert self.job
        return Editions(self.batch.archive, self.job)

    @property
    def rules(self) -> list[str]:
        return [self.job.rule, *self.job.origin.guests] if self.job else []

    @property
    def holds(self) -> list[str]:
        """Why its own findings would hold it. Probation, or a rule that holds all, is left out."""
        found = (*self.job.input_findings, *self.job.result_findings) if self.job else ()
        return sorted({each.code.value for each in found if each.outcome is Outcome.HELD})

    def drew(self, contour: Contour, structure_set: StructureSet) -> bool:
        """Whether the set began with this model's contours: it says so, or has one unchanged."""
        review = self.reviews.get(contour)
        if review is None:
            return False
        rois = items(structure_set.dataset, "StructureSetROISequence")
        kept = (each.model for each in self.reviews.values() if each.ruling != Ruling.EDITED)
        return review.model in (*kept, *(text(each, "ROIGenerationDescription") for each in rois))

    def obstacle(self) -> tuple[Omission, str] | None:
        series = self.batch.series()
        if not self.reviews:
            sets = [each for each in series if each.modality in MODALITIES]
            for each in sets:
                for verdict in each.verdicts:
                    if verdict.rule in (None, "review") and verdict.status == Status.UNUSABLE:
                        return Omission.UNUSABLE, " ".join(verdict.reasons)
        if not self.job:
            # A T2 waits for a baseline, of which a trial has none.
            is_waiting = series[0].status == Status.WAITING and series[0].modality == "CT"
            is_unusable = is_waiting or series[0].status == Status.UNUSABLE
            return Omission.UNUSABLE if is_unusable else Omission.NO_RULE, gist_of_series(series[0])
        if not self.job.structures:
            lack = Omission.FAILED if self.job.state == JobState.FAILED else Omission.SKIPPED
            return lack, self.job.reason or " ".join(each.text for each in self.job.result_findings)
        return None


@dataclass
class CaseScoring:
    case: PastCase
    attempts: Sequence[Attempt]

    @cached_property
    def sets(self) -> dict[Path, StructureSet]:
        aliases = self.attempts[0].batch.config.spellings
        paths = (path for p in self.case.others if p.modality in MODALITIES for path in p.paths)
        return {path: StructureSet.open(path, aliases) for path in paths}

    @cached_property
    def known(self) -> Mapping[Contour, str]:
        return {
            key: ruling for series in self.case.others for key, ruling in series.rulings.items()
        }

    def roi(self, contour: Contour) -> Roi:
        return self.sets[contour[0]].rois[contour[1]]

    def rulings(self, contour: Contour) -> set[str | None]:
        found = {each.reviews[contour].ruling for each in self.attempts if contour in each.reviews}
        return {self.known.get(contour), *found}

    def is_untouched(self, contour: Contour) -> bool:
        """One model's unchecked contour differs from another's, but no clinician made it so."""
        structure_set = self.sets[contour[0]]
        roi = self.roi(contour)
        if structure_set.is_approved or self.known.get(contour) == Ruling.EDITED:
            return False
        if Ruling.UNTOUCHED in self.rulings(contour):
            return True
        is_known_edit = any(each.drew(contour, structure_set) for each in self.attempts)
        return roi.signed and roi.automatic and not is_known_edit

    def scored(self) -> Iterator[tuple[Score, Attempt, Contour]]:
        for attempt in self.attempts:
            model = attempt.trial.model
            for contour, review in attempt.reviews.items():
                if model and model.version not in review.model.split(", "):
                    continue
                facts = {"structure": review.structure, "holds": attempt.holds}
                facts["model"] = model.version if model else review.model
                if self.is_untouched(contour):
                    figures: dict[str, object] = {"ruling": Ruling.UNTOUCHED}
                else:
                    apart = attempt.doses.get((review.job_id, review.structure))
                    figures = {name: getattr(review, name) for name in ("ruling", *SCORES)}
                    figures["dose_difference_gy"] = apart
                yield Score.model_validate(facts | figures), attempt, contour

    def missed(self) -> Iterator[Score]:
        """What a model should have drawn, since the clinician did."""
        sets = list(self.sets.values())
        clinician_rois = [
            roi
            for path in self.case.sets
            if not rejection_of(self.sets[path], sets)
            for number, roi in enumerate(self.sets[path].rois)
            if roi.frame_uid == self.case.scans[0].frame_uid and not roi.is_empty
            if self.sets[path].is_clinicians(roi) and not self.is_untouched((path, number))
        ]
        for attempt in self.attempts:
            drawn = attempt.job.structures if attempt.job else []
            for name, model in attempt.trial.drawable(attempt.rules).items():
                is_drawn = any(d.name == name and d.source in (None, model) for d in drawn)
                if not is_drawn and any(roi.stands_for(name) for roi in clinician_rois):
                    yield Score(structure=name, model=model, ruling=MISSED, holds=attempt.holds)

    def figures(self, scores: Sequence[Score]) -> tuple[CaseFigures, str]:
        """The case's figures, and the details of why it is left out, if it is.

        A model that fails where another one draws has missed its structures.
        """
        obstacles = list(filter(None, (each.obstacle() for each in self.attempts)))
        if len(obstacles) == len(self.attempts):
            return CaseFigures(omission=obstacles[0][0].name), obstacles[0][1]
        scores = [*scores, *self.missed()]
        if not scores:
            return CaseFigures(omission=Omission.NOT_DRAWN.name), ""
        began = any(
            self.roi(contour).signed or self.rulings(contour) - {None, Ruling.EDITED}
            for each in self.attempts
            for contour in each.reviews
        )
        return CaseFigures(scores=tuple(scores), began_as_ours=began), ""
