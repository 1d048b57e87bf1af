"""What the headers alone give a person reason to check."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from agent.dicom.images.split_series import heights
from agent.dicom.images.stacks import Stack
from agent.inputs.catalogue import SeriesView
from agent.inputs.dual_energy import is_hounsfield, is_material_map
from agent.inputs.facts import ADULT_YEARS, patient_age_years
from pipelines.contract import Code, Finding, InputError
from pipelines.quality import hold


def findings_on(view: SeriesView, stack: Stack) -> Iterator[Finding]:
    frame = stack.frames[0]
    yield from (Finding(text, code=Code.INPUT_NOTE) for text in notes_on(view, stack))
    if frame.is_ct and is_material_map(frame):
        message = "The CT is a dual-energy material map. Send its conventional reconstruction."
        yield hold(Code.UNUSUAL_INPUT, message)
    if (age := patient_age_years(frame)) is not None and age < ADULT_YEARS:
        message = f"The patient is under {ADULT_YEARS}; the methods are meant for adults."
        yield hold(Code.CHILD, message)
    changed = sum(file.changed for file in view.files_of(stack.headers))
    if changed > view.row.refiled:  # the image that refiled the series has its own finding
        message = f"{changed} images were sent again under their UIDs with other content."
        yield hold(Code.INPUT_CHANGED, message)


def notes_on(view: SeriesView, stack: Stack) -> Iterator[str]:
    yield from view.layout.notes
    if any(each.words("LossyImageCompression") == ("01",) for each in stack.frames):
        yield "The images have been through lossy compression."
    if stack.tilt_degrees > 0.1:
        yield f"A gantry tilt of {stack.tilt_degrees:.1f} degrees was resampled."
    if stack.lattice:
        steps = np.diff(heights(stack.frames))
        yield (
            f"The slices lie {steps.min():.2f} to {steps.max():.2f} mm apart, with none missing. "
            "For volumes, each slice reaches halfway to its neighbours."
        )
    if view.layout.has_phases:
        phases = view.layout.stacks
        yield (
            f"The series holds {len(phases)} phases at the same positions. "
            f"Number {phases.index(stack) + 1}, in order of acquisition, was used."
        )


def check_values(stack: Stack) -> None:
    """Whatever a rule allows, a CT must be in HU."""
    for frame in stack.frames:
        frame.rescale()
    if stack.frames[0].is_ct and not is_hounsfield(stack.frames[0]):
        raise InputError(
            "The CT is a dual-energy map whose values are not in HU. Send its conventional or "
            "70 keV reconstruction."
        )


def is_whole(view: SeriesView, stack: Stack) -> bool:
    """Whether the images themselves show that no more of the volume can follow."""
    frame = stack.frames[0]
    if len(stack.headers) == 1:
        return not frame.values("ConcatenationUID")
    return frame.scalar("ImagesInAcquisition") == len(view.instances)


def missing_slices(view: SeriesView, stack: Stack) -> Iterator[str]:
    """Slices lost at an end, or at every other position, still leave an even stack."""
    frame = stack.frames[0]
    arrived = max(len(view.instances), sum(len(each.frames) for each in view.layout.stacks))
    announced = frame.scalar("ImagesInAcquisition") or 0
    if view.facts["original"] and announced > arrived:
        yield f"The scanner announced {announced:.0f} images, but {arrived} arrived."
    steps = np.abs(np.diff([each.scalar("InstanceNumber") or 0 for each in stack.frames]))
    spacing, thickness = np.linalg.norm(stack.step), frame.scalar("SliceThickness")
    if len(view.layout.stacks) == 1 and thickness and spacing > 1.9 * thickness and steps.min() > 1:
        yield (
            f"Slices {thickness:g} mm thick lie {spacing:.1f} mm apart and their numbers skip: "
            "those between them may be missing."
        )
