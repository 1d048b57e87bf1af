"""How far the dose in a model's contour lies from that in the clinician's."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, product

from sqlalchemy import select

from agent.archive.clinical.anatomy import UNPLACED
from agent.archive.clinical.doses import sources_of
from agent.archive.clinical.record import PatientRecord
from agent.archive.states import Status
from agent.archive.tables import Dose, Job
from agent.archive.tables.dvh_types import DoseStatistics
from agent.dicom.dose.attributes import DOSE
from agent.dicom.structures.rois import Roi
from agent.dosimetry.update import Dosimetry
from agent.reports.dose.alternatives import alternatives_among, largest
from agent.reports.dose.dvh import Metric, notes_on, statistics_of
from agent.reports.dose.grid_choice import Grids
from agent.reports.dose.plans import current, treating
from agent.reports.listings.series import gist_of_series
from agent.tools.batch import Batch
from pipelines.contract import InputError

NEAR_MAX = Metric.of("D0.03cc")
# A report keeps these, so none may quote a plan's label, an ROI's name or a UID.
UNUSABLE = "A dose of the case cannot be used. `contourd dose` on its files says why."
OUTSIDE = (
    "Part of a contour lies outside the dose grid. It has no mean dose, and any near-maximum is "
    "that of the rest."
)
UNMEASURED = "A contour has no dose figures: it is flat, or lies outside the dose grid."

Exports = Sequence[Grids]  # of one dose, the preferred one first
Contours = tuple[Mapping[int, Roi], int]  # a set's ROIs, which show its slices, and one's number


@dataclass(frozen=True)
class DoseDifference:
    """The model's figure less the clinician's."""

    mean_gy: float | None
    near_max_gy: float | None
    notes: tuple[str, ...]


@dataclass
class ScanDoses:
    """The grids of each dose that the patient may get on one scan.

    The `notes` go with every figure. `problems` may name a patient's objects, and are not kept.
    """

    alternatives: list[Exports] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, batch: Batch, job: Job, unplaced: Collection[str]) -> ScanDoses:
        """`unplaced` has the UIDs of doses that may be another scan's, which a trial cannot see."""
        found = cls()
        for series in batch.series():
            if series.modality == DOSE and series.status in (Status.UNUSABLE, Status.WAITING):
                found.problems.append(gist_of_series(series))
        try:
            found.load(batch, job, unplaced)
        except InputError as error:
            found.problems.append(str(error))
        if found.problems:
            found.notes.append(UNUSABLE)
        return found

    def load(self, batch: Batch, job: Job, unplaced: Collection[str]) -> None:
        with batch.archive.reading() as db:
            record = PatientRecord(db, job.patient.patient_id)
            on_scan = [
                dose
                for dose in db.scalars(select(Dose).order_by(Dose.id))
                if dose.series.person.may_be(job.series.person)
                if any(each.job and each.job.id == job.id for each in sources_of(record, dose))
            ]
            used = treating(current(on_scan))
            for dose in used or on_scan:  # where none treats, their notes say why
                self.notes += [*dose.notes, UNPLACED] if dose.uid in unplaced else dose.notes
            exports = {}
            for dose in used:
                dosimetry = Dosimetry(batch.archive, dose, batch.config.spellings)
                if found := dosimetry.whole_dose(record):
                    exports[dose] = dosimetry.exports_of(*found)
        sums, notes = alternatives_among(list(exports), is_in_doubt=UNPLACED in self.notes)
        self.alternatives = [summed([exports[dose] for dose in each]) for each in sums]
        self.notes += notes

    def difference(self, model: Contours, clinician: Contours) -> DoseDifference:
        means, near_maxima, notes = [], [], list(self.notes)
        for exports in self.alternatives:
            drawn, reference = (measure(each, exports, notes) for each in (model, clinician))
            if drawn is None or reference is None:
                notes.append(UNMEASURED)
                continue
            near_maxima.append(near_max_of(drawn) - near_max_of(reference))
            if drawn.is_covered and reference.is_covered:
                means.append((drawn.mean_gy or 0) - (reference.mean_gy or 0))
            else:
                notes.append(OUTSIDE)
        return DoseDifference(largest(means), largest(near_maxima), tuple(dict.fromkeys(notes)))


def summed(plans: Sequence[Exports]) -> Exports:
    """Point by point, since two plans' hot spots need not coincide."""
    return [list(chain(*one_of_each)) for one_of_each in product(*plans)]


def measure(contours: Contours, exports: Exports, notes: list[str]) -> DoseStatistics | None:
    """Adds its notes, but for those that tell of the ROI alone."""
    rois, number = contours
    for each in statistics_of(rois, exports, [], [number], metrics=[NEAR_MAX]):
        if each.mean_gy is not None:
            of_the_roi = set(notes_on(rois[number], each.structure, each.outside_percent))
            notes += [note for note in each.notes if note not in of_the_roi]
            return each
    return None


def near_max_of(statistics: DoseStatistics) -> float:
    """What is smaller than the near-maximum's volume has only its maximum."""
    near_max = statistics.metrics[NEAR_MAX.key]
    return (statistics.max_gy or 0) if near_max is None else near_max
