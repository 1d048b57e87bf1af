"""Score each model on one past case, from the reviews in its trial's scratch index."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sqlalchemy import select

from agent.archive.states import JobState, Ruling, Status
from agent.archive.tables import Comparison, Instance, Job, Review, StoredSet
from agent.archive.tables.commissioning_types import MISSED, PARTIAL, CaseFigures, Omission, Score
from agent.config.commissioning import Commissioning
from agent.dicom.files import items, text
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.reports.agreement.monthly import SCORES
from agent.reports.agreement.scoring import is_tube, scored_outlines
from agent.reports.listings.series import gist_of_series
from agent.results.encodings import Editions
from agent.tools.batch import Batch
from agent.tools.commissioning.cohort import PastCase
from agent.tools.commissioning.dose_differences import ScanDoses
from agent.tools.commissioning.method import has_near_max
from agent.tools.commissioning.partial_contours import is_part_of
from agent.tools.commissioning.trials import Trial
from pipelines.contract import Code, Outcome

Contour = tuple[Path, int]  # a set, and an ROI's number in it


class Attempt:
    """One trial on one case. Of several jobs, it is the one that the clinician's set reviews."""

    def __init__(self, trial: Trial, batch: Batch) -> None:
        self.trial = trial
        self.batch = batch
        with batch.archive.reading() as db:
            reviews = db.execute(select(Review, Instance.path).join(Instance)).all()
            jobs = db.scalars(select(Job).order_by(Job.id)).all()
            compared = (
                select(Comparison, Instance.path)
                .join_from(Comparison, StoredSet)
                .join(StoredSet.file)
            )
            self.sharing_slices = {
                (Path(path), pair.roi)
                for comparison, path in db.execute(compared)
                for pair in comparison.rois
                if pair.is_named_alike and pair.shares_slices
            }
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

    def name_of(self, model: str) -> str | None:
        """What the report calls the model that drew a structure. None if that is not on trial."""
        if not self.trial.model:
            return model
        return self.trial.model.version if self.trial.model.version in model.split(", ") else None

    def has_more_than(self, roi: Roi, structure: str) -> bool:
        """Whether a clinician's contour is a part of its own. An implausible one is no measure."""
        assert self.job
        for finding in self.job.result_findings:
            if finding.code is Code.IMPLAUSIBLE and structure in finding.structures:
                return False
        drawn = roi.crop_on(self.result.grid)
        return is_part_of(structure, drawn, self.result.judged[structure])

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
    settings: Commissioning

    @cached_property
    def doses(self) -> dict[Attempt, ScanDoses]:
        return {
            each: ScanDoses.of(each.batch, each.job, self.case.unplaced)
            for each in self.attempts
            if each.job
        }

    @cached_property
    def sets(self) -> dict[Path, StructureSet]:
        aliases = self.attempts[0].batch.config.spellings
        return {path: StructureSet.open(path, aliases) for path in self.case.sets}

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

    def began_as_ours(self, contour: Contour) -> bool:
        """Where a planning system has dropped the node's name, unchanged slices still show it."""
        if self.roi(contour).signed or self.rulings(contour) - {None, Ruling.EDITED}:
            return True
        return any(contour in each.sharing_slices for each in self.attempts)

    @cached_property
    def parts(self) -> set[Contour]:
        """The contours that every model takes for a part of its organ.

        A clinician who cut slices from the node's own contour was correcting it.
        """
        answers: dict[Contour, list[bool]] = defaultdict(list)
        for attempt in self.attempts:
            for contour, review in attempt.reviews.items():
                if attempt.name_of(review.model) and not self.began_as_ours(contour):
                    is_part = attempt.has_more_than(self.roi(contour), review.structure)
                    answers[contour].append(is_part)
        return {contour for contour, each in answers.items() if all(each)}

    def scored(self) -> Iterator[tuple[Score, Attempt, Contour]]:
        for attempt in self.attempts:
            for contour, review in attempt.reviews.items():
                if not (model := attempt.name_of(review.model)):
                    continue
                facts = {"structure": review.structure, "model": model, "holds": attempt.holds}
                figures = {name: getattr(review, name) for name in ("ruling", *SCORES)}
                if self.is_untouched(contour):
                    figures = {"ruling": Ruling.UNTOUCHED}
                elif contour in self.parts:
                    figures["ruling"] = PARTIAL
                else:
                    figures |= self.dose_figures(attempt, contour, review.structure)
                yield Score.model_validate(facts | figures), attempt, contour

    def dose_figures(self, attempt: Attempt, contour: Contour, structure: str) -> dict[str, object]:
        path, number = contour
        reference = self.roi(contour)
        names = list(attempt.result.rois)
        drawn = attempt.result.structure_set.drawn_in(reference.frame_uid)
        place = names.index(structure)
        if is_tube(structure):
            drawn[place] = scored_outlines(reference, drawn[place])
        clinicians = self.sets[path].drawn_in(reference.frame_uid)
        found = self.doses[attempt].difference((drawn, place), (clinicians, number))
        figures: dict[str, object] = {"dose_notes": found.notes}
        if found.mean_gy is not None:
            figures |= {"dose_bias_gy": found.mean_gy, "dose_difference_gy": abs(found.mean_gy)}
        if found.near_max_gy is not None and has_near_max(self.settings, structure):
            figures["near_max_bias_gy"] = found.near_max_gy
            figures["near_max_difference_gy"] = abs(found.near_max_gy)
        return figures

    @cached_property
    def clinician_rois(self) -> list[Roi]:
        return [
            self.roi((path, number))
            for path, numbers in self.case.sets.items()
            for number in numbers
            if self.sets[path].is_clinicians(self.roi((path, number)))
            if not self.is_untouched((path, number))
        ]

    def missed(self) -> Iterator[Score]:
        """What a model should have drawn, since the clinician did. An emptied ROI is missed too."""
        for attempt in self.attempts:
            drawn = [each for each in attempt.job.structures if each.cm3] if attempt.job else []
            for name, model in attempt.trial.drawable(attempt.rules).items():
                is_drawn = any(d.name == name and d.source in (None, model) for d in drawn)
                if not is_drawn and any(roi.stands_for(name) for roi in self.clinician_rois):
                    yield Score(structure=name, model=model, ruling=MISSED, holds=attempt.holds)

    def marked_parts(self) -> Iterator[Score]:
        """What has no review because the clinician gave it TG-263's mark of a part."""
        marked = [roi for roi in self.clinician_rois if "~" in roi.name]
        for attempt in self.attempts:
            if not (job := attempt.job):
                continue
            reviewed = {each.structure for each in attempt.reviews.values()}
            for each in job.structures:
                model = attempt.name_of(job.model_of(each))
                is_marked = any(roi.stands_for(each.name) for roi in marked)
                if model and each.is_judged and is_marked and each.name not in reviewed:
                    yield Score(
                        structure=each.name, model=model, ruling=PARTIAL, holds=attempt.holds
                    )

    def figures(self, scores: Sequence[Score]) -> tuple[CaseFigures, str]:
        """The case's figures, and the details of why it or its dose is left out, if it is.

        A model that fails where another one draws has missed its structures.
        """
        obstacles = list(filter(None, (each.obstacle() for each in self.attempts)))
        if len(obstacles) == len(self.attempts):
            return CaseFigures(omission=obstacles[0][0].name), obstacles[0][1]
        scores = [*scores, *self.missed(), *self.marked_parts()]
        if not scores:
            return CaseFigures(omission=Omission.NOT_DRAWN.name), ""
        contours = (contour for each in self.attempts for contour in each.reviews)
        figures = CaseFigures(
            scores=tuple(scores),
            began_as_ours=any(map(self.began_as_ours, contours)),
            has_dose=any(each.alternatives for each in self.doses.values()),
        )
        problems = dict.fromkeys(text for each in self.doses.values() for text in each.problems)
        return figures, " ".join(f"A dose is not used. {text}" for text in problems)
