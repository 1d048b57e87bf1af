"""Dose figures for files where they lie. Sets and doses are paired as on the node."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent.archive.clinical.anatomy import (
    UNPLACED,
    DosePlace,
    Scan,
    is_same_anatomy,
    place_of,
    scans_named_by,
)
from agent.archive.instances.series_key import SCANS
from agent.archive.states import Superseded
from agent.archive.tables import StoredSet
from agent.common.structure_names import Aliases
from agent.common.structure_roles import Author
from agent.dicom.dose.attributes import DOSE, PLAN
from agent.dicom.dose.rtdose import NoGridError
from agent.dicom.dose.rtplan import RTPlan
from agent.dicom.dose.summation import PlanDose, SpareError, assemble_files
from agent.dicom.files import Header, read_header, text
from agent.dicom.frames import Frame
from agent.dicom.patient_identity import person_in
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.inputs import ct_origin
from agent.intake.folders.survey import Survey
from agent.reports.dose.dvh import Metric, empty_segments, frames_named_by, statistics_of
from agent.reports.dose.grid_choice import Grids
from agent.reports.dose.plans import DoseRow
from agent.routing.structure_sets.approvals import superseded_among
from agent.routing.structure_sets.summary import summaries_of_rois
from pipelines.contract import InputError
from pipelines.models import checksum

SUPERSEDED = {
    Superseded.REPLACED: "Another copy of it counts instead.",
    Superseded.REJECTED: "It was REJECTED.",
    Superseded.DISPLACED: "A set that is approved, or that a plan names, takes its place.",
}


@dataclass
class Dosing:
    """`problems` kept figures from being computed. `notes` say what was rightly left out."""

    aliases: Aliases
    metrics: Sequence[Metric]
    survey: Survey = field(default_factory=Survey)
    sets: dict[str, list[Path]] = field(default_factory=dict)  # by frame of reference
    scans: dict[tuple[str, str], dict[str, Scan]] = field(default_factory=dict)  # and by PatientID
    plans: Sequence[RTPlan] = ()
    labels: dict[tuple[str, str], list[PlanDose]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def gather(self, files: Iterable[Path]) -> list[PlanDose]:
        wanted = []
        for header in self.survey.headers(files):
            modality = text(header.dataset, "Modality")
            if modality in (DOSE, PLAN, *MODALITIES):
                wanted.append(header)
            elif modality in SCANS:
                self.add_scan(header)
        headers = [h for h in {checksum(h.path): h for h in wanted}.values() if not h.damage]
        self.problems += self.survey.unreadable
        for header in (h for h in headers if text(h.dataset, "Modality") in MODALITIES):
            try:
                for frame in frames_named_by(StructureSet(header)):
                    self.sets.setdefault(frame, []).append(header.path)
            except InputError as error:
                self.problems.append(self.about(header.path, error))
        others = (h for h in headers if text(h.dataset, "Modality") not in MODALITIES)
        assembly, unused = assemble_files(others)
        for path, refusal in unused.items():
            is_needless = assembly.doses and isinstance(refusal, SpareError | NoGridError)
            (self.notes if is_needless else self.problems).append(self.about(path, refusal))
        self.plans = assembly.plans
        return assembly.doses

    def add_scan(self, image: Header) -> None:
        dataset = image.dataset
        key = text(dataset, "PatientID"), text(dataset, "FrameOfReferenceUID")
        scans = self.scans.setdefault(key, {})
        if (uid := text(dataset, "SeriesInstanceUID")) not in scans:
            scans[uid] = scan_of(image)

    def label_of(self, dose: PlanDose) -> str:
        """Two doses of one patient never share one."""
        named = self.labels.setdefault((dose.first.person.patient_id, dose.label), [])
        if dose not in named:
            named.append(dose)
        place = named.index(dose)
        return f"{dose.label} ({place + 1})" if place else dose.label

    def about(self, path: Path, message: object) -> str:
        return f"{self.survey.names.get(path, path)}: {message}"

    def rows_of(self, dose: PlanDose) -> Iterator[DoseRow]:
        first = dose.first
        if first.frame_uid not in self.sets:
            message = "No structure set has its frame of reference."
            self.problems.append(self.about(first.path, message))
            return
        try:
            exports: list[Grids] = [dose.grids()]
        except InputError as error:
            self.problems.append(self.about(first.path, error))
            return
        for other in dose.others:
            with suppress(InputError):
                exports.append(other.grids())
        sets = self.sets_that_count(dose)
        place, scans = self.place_and_scans(dose, sets)
        notes = [*dose.notes, UNPLACED] if place.is_in_doubt else dose.notes
        for stored, structure_set in sets.items():
            numbers = self.rois_to_measure(stored, sets, dose, place, scans)
            problems = empty_segments(structure_set) if numbers or not stored.rois else []
            rois = structure_set.drawn_in(first.frame_uid) if numbers else {}
            for each in statistics_of(rois, exports, problems, numbers, metrics=self.metrics):
                yield DoseRow(
                    patient_id=first.person.patient_id,
                    dose=self.label_of(dose),
                    dose_uid=dose.uid,
                    dose_notes=notes,
                    set_uid=structure_set.uid,
                    statistics=each,
                )
            self.problems += [self.about(structure_set.header.path, each) for each in problems]

    def sets_that_count(self, dose: PlanDose) -> dict[StoredSet, StructureSet]:
        """The patient's, in the dose's frame. The node's own results are never displaced."""
        first, sets = dose.first, {}
        for path in self.sets[first.frame_uid]:
            try:
                structure_set = StructureSet.open(path, self.aliases)
                if not first.person.may_be(person_in(structure_set.dataset)):
                    raise InputError(f"It names another patient than {first.path.name} does.")
                sets[as_stored(structure_set)] = structure_set
            except InputError as error:
                self.problems.append(self.about(path, error))
        in_plans = {plan.set_uid for plan in self.plans if plan.is_treatment}
        for stored, (_, cause) in superseded_among(list(sets), in_plans).items():
            if cause != Superseded.DISPLACED or not sets[stored].is_ours:
                self.notes.append(self.about(sets.pop(stored).header.path, SUPERSEDED[cause]))
        standing = list(sets.values())
        return {key: each for key, each in sets.items() if not repeats_a_set(each, standing)}

    def place_and_scans(
        self, dose: PlanDose, sets: dict[StoredSet, StructureSet]
    ) -> tuple[DosePlace, dict[str, Scan]]:
        first, scans = dose.first, dict[str, Scan]()
        for stored, structure_set in sets.items():
            study = (text(structure_set.dataset, key) for key in ("StudyDate", "StudyInstanceUID"))
            scans |= scans_named_by(stored, first.frame_uid, *study)
        planned = {uid for each in sets if each.is_in_a_plan for uid in each.scans.values()}
        for uid, scan in self.scans.get((first.person.patient_id, first.frame_uid), {}).items():
            scans[uid] = replace(scan, has_plan=uid in planned)
        named = sorted(plan.set_uid for plan in self.plans if plan.uid in first.plan_uids)
        plans_sets = [each for uid in named for each in sets if each.uid == uid]
        study_uid = text(read_header(first.path).dataset, "StudyInstanceUID")
        return place_of(first.frame_uid, study_uid, plans_sets, list(scans.values())), scans

    def rois_to_measure(
        self,
        stored: StoredSet,
        sets: dict[StoredSet, StructureSet],
        dose: PlanDose,
        place: DosePlace,
        scans: dict[str, Scan],
    ) -> list[int]:
        """Their numbers. Of clinicians' contours of one structure, the plan's own set's counts."""
        path, name = sets[stored].header.path, dose.first.path.name
        plans_set = next((each for each in sets if each.uid == place.set_uid), stored)
        planned = [] if plans_set is stored else plans_set.rois
        taken = {r.standard or r.name for r in planned if r.marked_author is Author.CLINICIAN}
        numbers = []
        for roi in (each for each in stored.rois if each.frame_uid == dose.first.frame_uid):
            if not is_same_anatomy(place, stored.scans.get(roi.number, ""), scans):
                message = f"It was drawn on another day's scan than that of {name}."
            elif roi.marked_author is not Author.NODE and (roi.standard or roi.name) in taken:
                message = f"Its {roi.name} is not used, since the plan's own set has one."
            else:
                numbers.append(roi.number)
                continue
            self.notes.append(self.about(path, message))
        return numbers


def as_stored(structure_set: StructureSet) -> StoredSet:
    """As the node's index would have it, so that the node's own decisions apply."""
    stored = StoredSet(uid=structure_set.uid, rois=summaries_of_rois(structure_set))
    stored.approval, stored.reviewed_at, stored.made_at = structure_set.dates
    stored.scans = {r.number: r.series_uids[0] for r in stored.rois if len(r.series_uids) == 1}
    return stored


def scan_of(image: Header) -> Scan:
    dataset, frame = image.dataset, Frame(image)
    modality, day, is_daily = text(dataset, "Modality"), text(dataset, "StudyDate"), False
    if modality == "CT":
        with suppress(InputError):
            day, is_daily = ct_origin.scan_date_of(frame), ct_origin.is_daily_image(frame)
    uid, study_uid = text(dataset, "SeriesInstanceUID"), text(dataset, "StudyInstanceUID")
    return Scan(uid, modality, day, study_uid, is_daily=is_daily)


def repeats_a_set(structure_set: StructureSet, sets: Sequence[StructureSet]) -> bool:
    """The node writes each result as an RTSTRUCT and as a SEG."""
    return (
        structure_set.is_seg
        and structure_set.is_ours
        and any(d.is_ours and not d.is_seg for d in sets)
    )
