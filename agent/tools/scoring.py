"""Compare two structure sets, or two folders of them, structure by structure."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from statistics import mean

import SimpleITK as sitk

from agent.common.structure_names import GLANDS, Aliases, squash
from agent.dicom.files import Header, text
from agent.dicom.images.stacks import lay_out
from agent.dicom.structures.rasterise import grid_around, own_slabs
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.intake.folders.survey import Survey
from agent.intake.folders.zip_and_dicomdir import files_given
from agent.reports.agreement.scoring import score
from pipelines.contract import InputError
from pipelines.imaging.geometry import volume_cm3
from pipelines.imaging.scores import Agreement

PIXEL_MM = 0.5


@dataclass(frozen=True)
class Scored:
    patient_id: str
    structure: str
    scores: Agreement

    def flat(self) -> dict[str, str | float]:
        return {"patient_id": self.patient_id, "structure": self.structure} | asdict(self.scores)


@dataclass
class Evaluation:
    """`problems` are what could not be compared; `notes` are structures that only one side has."""

    tolerance_mm: float
    aliases: Aliases
    images: dict[str, dict[str, Header]] = field(default_factory=lambda: defaultdict(dict))
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def gather(self, paths: Iterable[Path]) -> list[StructureSet]:
        """The structure sets beneath some paths. Any images there are kept, to serve as grids."""
        survey = Survey()
        structure_sets = {}
        for header in survey.headers(files_given(paths)):
            modality = text(header.dataset, "Modality")
            uid = text(header.dataset, "SOPInstanceUID")
            if modality in ("CT", "MR", "PT"):
                self.images[text(header.dataset, "SeriesInstanceUID")][uid] = header
            elif modality in MODALITIES and not header.damage:
                structure_sets[uid] = StructureSet(header, self.aliases)
        self.problems += survey.unreadable
        return list(structure_sets.values())

    def pair(
        self, references: Sequence[StructureSet], tests: Sequence[StructureSet]
    ) -> list[tuple[StructureSet, StructureSet]]:
        pairs = []
        for frame in sorted({uid for each in (*references, *tests) for uid in each.frame_uids}):
            reference_sets = on_frame(references, frame)
            test_sets = on_frame(tests, frame)
            if len(reference_sets) == len(test_sets) == 1:
                pairs.append((reference_sets[0].within(frame), test_sets[0].within(frame)))
            else:
                path = (reference_sets or test_sets)[0].header.path
                self.problems.append(
                    f"{path}: its frame of reference has {len(reference_sets)} "
                    f"reference and {len(test_sets)} test sets, where one of each is needed."
                )
        return pairs

    def score(self, reference: StructureSet, test: StructureSet) -> Iterator[Scored]:
        patient = reference.patient_id
        try:
            reference_rois = by_name(reference)
            test_rois = by_name(test)
            scan = self.grid_under(reference)
            for side, one, other in (
                ("test", reference_rois, test_rois),
                ("reference", test_rois, reference_rois),
            ):
                if names := [roi.name for key, roi in one.items() if key not in other]:
                    self.notes.append(f"{patient}: not in the {side}: {', '.join(sorted(names))}")
            for key in (key for key in reference_rois if key in test_rois):
                rois = reference_rois[key], test_rois[key]
                grid = own_grid(rois) if scan is None else scan
                masks = [roi.rasterise(grid).mask for roi in rois]
                name = rois[0].standard or rois[0].name
                if all(map(volume_cm3, masks)):
                    yield Scored(patient, name, score(name, masks[0], masks[1], self.tolerance_mm))
                else:
                    self.problems.append(f"{patient}: {name} encloses no voxel on one side.")
        except InputError as error:
            self.problems.append(f"{patient}: {error}")

    def grid_under(self, structure_set: StructureSet) -> sitk.Image | None:
        series = [list(files.values()) for files in self.images.values()]
        fits = structure_set.scans_among(series)
        return structure_set.stack_in(lay_out(series[fits[0]])).grid() if fits else None


def means(rows: Sequence[Scored]) -> Iterator[Scored]:
    for name in dict.fromkeys(row.structure for row in rows):
        group = [astuple(row.scores) for row in rows if row.structure == name]
        yield Scored(f"mean of {len(group)}", name, Agreement(*map(mean, zip(*group, strict=True))))


def own_grid(rois: Sequence[Roi]) -> sitk.Image:
    """A SEG's pixels are the image's own, so it goes first."""
    ordered = sorted(rois, key=lambda roi: not roi.slabs)
    return grid_around([roi.slabs or own_slabs(roi.outlines, PIXEL_MM) for roi in ordered])


def on_frame(structure_sets: Sequence[StructureSet], frame: str) -> list[StructureSet]:
    """A result's SEG repeats its RTSTRUCT, so it counts only where there is none."""
    here = [each for each in structure_sets if frame in each.frame_uids]
    return [each for each in here if not each.is_seg] or here


def by_name(structure_set: StructureSet) -> dict[str, Roi]:
    """`Body` and `External` may both be there. Each then goes by its own name."""
    drawn = [roi for roi in structure_set.rois if not roi.is_empty]
    named: dict[str, Roi] = {}
    counts = Counter(roi.standard for roi in drawn)
    for roi in drawn:
        if counts[roi.standard] > 1 and roi.standard not in GLANDS:
            roi = replace(roi, standard=None)
        if named.setdefault(squash(roi.standard or roi.name), roi) is not roi:
            raise InputError(
                f"{structure_set.header.path} has two structures that stand for {roi.name}."
            )
    return named
