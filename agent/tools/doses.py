"""Dose figures for files where they lie. Sets and doses are paired by frame of reference."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agent.common.structure_names import Aliases
from agent.dicom.dose.rtdose import DOSE, PLAN, NoGridError
from agent.dicom.dose.summation import PlanDose, SpareError, assemble, person_in
from agent.dicom.files import Header, text
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.intake.folders.survey import Survey
from agent.reports.dose.dvh import Metric, exposures_of, frames_named_by, is_turned_down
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
                self.problems.append(self.about(header, error))
        assembly = assemble(h for h in headers if text(h.dataset, "Modality") not in MODALITIES)
        for header, refusal in assembly.refused.items():
            is_needless = assembly.courses and isinstance(refusal, SpareError | NoGridError)
            (self.notes if is_needless else self.problems).append(self.about(header, refusal))
        return assembly.courses

    def label_of(self, course: PlanDose) -> str:
        """Two doses of one patient never share one."""
        named = self.labels.setdefault((course.person.patient_id, course.label), [])
        named += [course] * (course not in named)
        return f"{course.label} ({place + 1})" if (place := named.index(course)) else course.label

    def about(self, header: Header, said: object) -> str:
        return f"{self.survey.names.get(header.path, header.path)}: {said}"

    def rows_of(self, course: PlanDose) -> Iterator[DoseRow]:
        frame, lead = course.first.frame_uid, course.first.header
        near = [StructureSet.open(path, self.aliases) for path in self.sets.get(frame, ())]
        if not near:
            self.problems.append(self.about(lead, "No structure set has its frame of reference."))
            return
        try:
            grids = course.grids()
        except InputError as error:
            self.problems.append(self.about(lead, error))
            return
        about = course.person.patient_id, self.label_of(course), course.uid, course.notes
        theirs = [each for each in near if course.person.may_be(person_in(each.dataset))]
        for drawing in near:
            problems: list[str] = []
            try:
                if drawing not in theirs:
                    problems.append(f"It names another patient than {lead.path.name} does.")
                elif is_turned_down(drawing, theirs):
                    self.notes.append(self.about(drawing.header, "It was REJECTED."))
                elif is_of_another_visit(drawing, lead, theirs):
                    said = f"It was drawn on another day's scan than that of {lead.path.name}."
                    self.notes.append(self.about(drawing.header, said))
                elif not repeats_a_set(drawing, theirs):
                    found = exposures_of(drawing, frame, grids, problems, metrics=self.metrics)
                    yield from (DoseRow(*about, drawing.uid, each) for each in found)
            except InputError as error:
                problems.append(str(error))
            self.problems += [self.about(drawing.header, each) for each in problems]


def is_of_another_visit(
    drawing: StructureSet, dose: Header, drawings: Sequence[StructureSet]
) -> bool:
    """Two days' CTs can share a frame of reference. A dose's own study tells which is its own."""

    def shares(keyword: str, other: StructureSet) -> bool:
        return text(other.dataset, keyword) == text(dose.dataset, keyword)

    own = {uid for each in drawings if shares("StudyInstanceUID", each) for uid in each.series_uids}
    is_elsewhere = bool(own and drawing.series_uids) and own.isdisjoint(drawing.series_uids)
    return is_elsewhere and drawing.names_a_ct and not shares("StudyDate", drawing)


def repeats_a_set(drawing: StructureSet, drawings: Sequence[StructureSet]) -> bool:
    """The node writes each result as an RTSTRUCT and as a SEG."""
    return drawing.is_seg and drawing.is_ours and any(d.is_ours and not d.is_seg for d in drawings)
