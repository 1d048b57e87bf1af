"""Write what the node sees as NIfTI: volumes, the structures drawn on them, and doses."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from agent.archive.patients import keys_for_patient_id
from agent.archive.tables import Series
from agent.common.escaping import file_name
from agent.common.structure_names import Aliases
from agent.dicom.dose.attributes import DOSE, PLAN
from agent.dicom.dose.summation import assemble_files
from agent.dicom.images.stacks import Layout
from agent.dicom.images.suv import to_suv
from agent.dicom.images.time_series import Timeline, assemble
from agent.dicom.images.volumes import load_volume, load_volumes, onto
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.inputs.catalogue import LEAST_DYNAMIC, Catalogue, Run, SeriesView
from pipelines.contract import InputError
from pipelines.imaging.dose import as_image

IMAGES = ("CT", "MR", "PT")


@dataclass(frozen=True)
class Written:
    """With no `path`, the note says why nothing was written."""

    subject: str
    path: Path | None
    note: str = ""
    failed: bool = False


def export(
    view: SeriesView, catalogue: Catalogue, out: Path, aliases: Aliases
) -> Iterator[Written]:
    subject = f"{view.row.modality} {view.uid}"
    try:
        if view.row.modality in IMAGES:
            yield from export_volumes(view, catalogue.run_of(view), subject, out)
        elif view.row.modality in MODALITIES:
            for header in view.instances:
                yield from export_masks(StructureSet(header, aliases), catalogue.where(), out)
        elif view.row.modality == DOSE:
            yield from export_doses(view, catalogue, out)
        else:
            yield Written(subject, None, "It is not a volume, a dose or a structure set.")
    except InputError as error:
        yield Written(subject, None, str(error), failed=True)


def export_volumes(view: SeriesView, run: Run, subject: str, out: Path) -> Iterator[Written]:
    """A run that is split over series is filed under that of its first time point."""
    timelines = [assemble([Layout.of(kind)]) for kind in view.layout.sound_kinds()]
    if len(run.members) >= LEAST_DYNAMIC:
        timelines = [run.timeline] if run.timeline.stacks[0] in view.layout.stacks else []
    for number, timeline in enumerate(timelines, 1):
        suffix = f"_{number}" if number > 1 else ""
        path = out / f"{file_name(view.uid)}{suffix}.nii.gz"
        volumes = load_volumes(timeline.stacks)
        notes = list(view.layout.notes)
        if view.row.modality == "PT":
            notes.append(to_suv(timeline.stacks[0].frames).note)
        if len(volumes) == 1:
            write_nifti(volumes[0], path)
        else:
            notes += write_time_series(volumes, timeline, path)
        yield Written(subject, path, " ".join(notes))


def write_time_series(volumes: list[sitk.Image], timeline: Timeline, path: Path) -> list[str]:
    """NIfTI holds one interval, so the real times go into a JSON file beside it."""
    seconds = None if timeline.seconds is None else timeline.seconds.round(3).tolist()
    write_nifti(sitk.JoinSeries(volumes, 0, float(np.median(np.diff(seconds or [0, 1])))), path)
    times = {"seconds": seconds, "clock": timeline.clock}
    path.with_suffix("").with_suffix(".json").write_text(json.dumps(times), "utf-8")
    if seconds is None:
        return [f"{len(volumes)} time points, with no usable times; they are in numbered order."]
    gap = timeline.gap()
    notes = [f"{len(volumes)} time points, by {timeline.clock}."]
    if gap:
        notes.append(gap[0])
    return notes


def export_masks(
    structure_set: StructureSet, everything: Sequence[SeriesView], out: Path
) -> Iterator[Written]:
    """Each structure goes onto its own scan, since a set may span several."""
    views = [view for view in everything if view.row.modality in IMAGES]
    series = [list(view.instances) for view in views]
    places = {
        roi: structure_set.only({roi}.__contains__).scans_among(series)
        for roi in structure_set.rois
    }
    if not any(len(found) == 1 for found in places.values()):
        raise InputError(
            f"{len(structure_set.scans_among(series)) or 'No'} series here fit the {len(places)} "
            f"structures of {structure_set.uid}. Export them together with the one series that "
            "they were drawn on."
        )

    @cache
    def grids(place: int) -> tuple[sitk.Image, sitk.Image]:
        stack = structure_set.stack_in(views[place].layout)
        return stack.grid(), load_volume(stack) if stack.tilt_degrees else stack.grid()

    taken = set()
    for number, (roi, found) in enumerate(places.items(), 1):
        if roi.is_empty or len(found) != 1:
            why = f"It fits {len(found)} series." if found else "It lies on another scan."
            yield Written(roi.name, None, "It has no closed contour." if roi.is_empty else why)
            continue
        slices, volume = grids(found[0])
        name = file_name(roi.name)
        while name.casefold() in taken:
            name += f"_{number}"
        taken.add(name.casefold())
        try:
            raster = roi.rasterise(slices)
        except InputError as error:
            yield Written(roi.name, None, str(error), failed=True)
            continue
        path = out / file_name(structure_set.uid) / f"{name}.nii.gz"
        write_nifti(onto(raster.mask, volume), path)
        known = [f"It is {roi.standard}."] if roi.standard not in (None, roi.name) else []
        yield Written(roi.name, path, " ".join([*known, *roi.notes, *raster.notes]))


def export_doses(view: SeriesView, catalogue: Catalogue, out: Path) -> Iterator[Written]:
    """In gray. The beams of a plan are written as their sum."""
    of_patient = Series.patient_key.in_(keys_for_patient_id(view.row.patient.patient_id))
    near = catalogue.where(of_patient, Series.modality.in_((DOSE, PLAN)))
    assembly, unused = assemble_files(header for each in near for header in each.instances)
    own = {header.path for header in view.instances}
    for path, error in unused.items():
        if path in own:
            yield Written(f"{DOSE} {path.name}", None, str(error))
    for plan_dose in (each for dose in assembly.doses for each in (dose, *dose.others)):
        if plan_dose.first.path in own:
            path = out / f"{file_name(plan_dose.uid)}.nii.gz"
            write_nifti(as_image(plan_dose.grids()), path)
            yield Written(f"{DOSE} {plan_dose.label}", path, " ".join(plan_dose.notes))


def write_nifti(image: sitk.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        sitk.WriteImage(image, path)
    except RuntimeError as error:
        raise InputError(f"{path} cannot be written. The disk may be full.") from error
