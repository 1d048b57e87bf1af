"""Dose figures for files where they lie. Sets and doses are paired by frame of reference."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent.common.structure_names import Aliases
from agent.dicom.dose.rtdose import DOSE, PLAN, NoGridError
from agent.dicom.dose.summation import PlanDose, SpareError, assemble_files
from agent.dicom.files import read_header, text
from agent.dicom.patient_identity import person_in
from agent.dicom.structures.approval import rejection_of
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.intake.folders.survey import Survey
from agent.reports.dose.dvh import Metric, frames_named_by, statistics_of
from agent.reports.dose.plans import DoseRow
from pipelines.contract import InputError
from pipelines.models import checksum


@dataclass
class Dosing:
    """`problems` kept figures from being computed. `notes` say what was rightly left out."""

    aliases: Aliases
    metrics: Sequence[Metric]
    survey: Survey = field(default_factory=Survey)
    sets: dict[str, list[Path]] = field(default_factory=dict)  # by frame of reference
    labels: dict[tuple[str, str], list[PlanDose]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def gather(self, files: Iterable[Path]) -> list[PlanDose]:
        kinds = DOSE, PLAN, *MODALITIES
        wanted = (h for h in self.survey.headers(files) if text(h.dataset, "Modality") in kinds)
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
        return assembly.doses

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
        near = [
            StructureSet.open(path, self.aliases) for path in self.sets.get(first.frame_uid, ())
        ]
        if not near:
            self.problems.append(
                self.about(first.path, "No structure set has its frame of reference.")
            )
            return
        try:
            grids = dose.grids()
        except InputError as error:
            self.problems.append(self.about(first.path, error))
            return
        label = self.label_of(dose)
        of_patient = [each for each in near if first.person.may_be(person_in(each.dataset))]
        for structure_set in near:
            path, problems = structure_set.header.path, []
            try:
                if structure_set not in of_patient:
                    problems.append(f"It names another patient than {first.path.name} does.")
                elif rejection_of(structure_set, of_patient):
                    self.notes.append(self.about(path, "It was REJECTED."))
                elif is_of_another_visit(structure_set, dose, of_patient):
                    message = f"It was drawn on another day's scan than that of {first.path.name}."
                    self.notes.append(self.about(path, message))
                elif not repeats_a_set(structure_set, of_patient):
                    rois = structure_set.drawn_in(first.frame_uid)
                    for each in statistics_of(rois, grids, problems, metrics=self.metrics):
                        yield DoseRow(
                            patient_id=first.person.patient_id,
                            dose=label,
                            dose_uid=dose.uid,
                            dose_notes=dose.notes,
                            set_uid=structure_set.uid,
                            statistics=each,
                        )
            except InputError as error:
                problems.append(str(error))
            self.problems += [self.about(path, each) for each in problems]


def is_of_another_visit(
    structure_set: StructureSet, dose: PlanDose, sets: Sequence[StructureSet]
) -> bool:
    """Two days' CTs can share a frame of reference. A dose's own study tells which is its own."""
    dataset = read_header(dose.first.path).dataset

    def shares(keyword: str, other: StructureSet) -> bool:
        return text(other.dataset, keyword) == text(dataset, keyword)

    own = {uid for each in sets if shares("StudyInstanceUID", each) for uid in each.series_uids}
    named = structure_set.series_uids
    is_elsewhere = bool(own and named) and own.isdisjoint(named)
    return is_elsewhere and structure_set.names_a_ct and not shares("StudyDate", structure_set)


def repeats_a_set(structure_set: StructureSet, sets: Sequence[StructureSet]) -> bool:
    """The node writes each result as an RTSTRUCT and as a SEG."""
    return (
        structure_set.is_seg
        and structure_set.is_ours
        and any(d.is_ours and not d.is_seg for d in sets)
    )
