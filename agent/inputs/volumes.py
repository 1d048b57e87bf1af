"""Find a series' own volume, or each of its kinds of image."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from agent.archive.clinical.record import PatientRecord
from agent.archive.tables import Series
from agent.archive.tables.record_types import VolumeSummary, VoxelGrid
from agent.dicom.images.stacks import Stack
from agent.dicom.images.uneven_spacing import Lattice
from agent.inputs.checks.arrival import doubts_about_arrival
from agent.inputs.found import Found
from pipelines.contract import Finding


def find_volume(series: Series, record: PatientRecord) -> Found:
    summary = record.sound_summary_of(series)
    volume = summary.only_volume()
    if summary.unknown_units:
        raise summary.unknown_units.as_error()
    findings = [summary.units] if summary.units else []
    findings += doubts_about(volume, series, record)
    return Found(record.files_of(series, volume.files), findings)


def find_variants(series: Series, record: PatientRecord) -> Found:
    volumes = record.sound_summary_of(series).variants()
    files = dict.fromkeys(file for volume in volumes for file in volume.files)
    doubts = (doubt for volume in volumes for doubt in doubts_about(volume, series, record))
    return Found(record.files_of(series, files), list(dict.fromkeys(doubts)))


def doubts_about(volume: VolumeSummary, series: Series, record: PatientRecord) -> list[Finding]:
    require_sound_values(volume)
    arrival = doubts_about_arrival(series, record, volume.is_whole)
    return [*arrival, *volume.missing_slices, *volume.findings]


def require_sound_values(volume: VolumeSummary) -> None:
    if volume.fault:
        raise volume.fault.as_error()


def grid_of(stack: Stack) -> VoxelGrid:
    image = stack.grid(bare=True)
    return VoxelGrid(
        size=image.GetSize(),
        origin=image.GetOrigin(),
        spacing=image.GetSpacing(),
        direction=image.GetDirection(),
        uneven_places=stack.lattice.places.tolist() if stack.lattice else None,
    )


def image_of(grid: VoxelGrid, bare: bool = False) -> sitk.Image:
    """An empty image with that geometry, as `Stack.grid` gives it."""
    image = sitk.Image(grid.size, sitk.sitkLabelUInt8 if bare else sitk.sitkUInt8)
    image.SetOrigin(grid.origin)
    image.SetSpacing(grid.spacing)
    image.SetDirection(grid.direction)
    if grid.uneven_places:
        Lattice(np.array(grid.uneven_places)).mark(image)
    return image
