"""Read a DCE training case: a study's DICOM files, with its four tissues drawn."""

from __future__ import annotations

import functools
import operator
import re
from pathlib import Path

import SimpleITK as sitk

from agent.common.structure_names import squash
from agent.dicom.files import files_under, text
from agent.dicom.images.stacks import lay_out
from agent.dicom.images.time_series import same_run
from agent.dicom.images.volumes import onto
from agent.dicom.structures.rois import Roi
from agent.inputs.facts import is_derived_map, weighting
from agent.inputs.registry import load_time_series
from agent.inputs.search_box import SEARCH_BOX
from agent.training.folder_cases import NO_CLINICIANS, read_clinical
from pipelines.contract import InputError
from pipelines.dce.cascade import Tissue
from pipelines.dce.train import DrawnStudy
from pipelines.imaging.geometry import volume_cm3

ROI_NAMES = {
    Tissue.TUMOUR: "gtvp?|tumou?r",
    Tissue.VESSEL: "vessels?",
    Tissue.CAVITY: "cavity|air",
    Tissue.NORMAL: "normal(tissue)?",
}


def read_drawn_study(folder: Path) -> DrawnStudy:
    try:
        return read(folder)
    except InputError as error:
        raise InputError(f"Case {folder.name}: {error}") from error


def read(folder: Path) -> DrawnStudy:
    series, structure_sets = read_clinical(files_under([folder]), "MR")
    layouts = [
        layout
        for layout in map(lay_out, series)
        if weighting(layout.frames[0]) == "T1" and not is_derived_map(layout.frames[0])
    ]
    runs = [[other for other in layouts if same_run(layout, other)] for layout in layouts]
    run = max(runs, key=lambda run: sum(len(layout.stacks) for layout in run), default=[])
    if faulty := [layout.problem for layout in run or layouts if layout.problem]:
        raise InputError(faulty[0])
    if sum(len(layout.stacks) for layout in run) < 3:
        raise InputError("it holds no T1 time series.")
    files = [h for layout in run for stack in layout.stacks for h in stack.headers]
    loaded = load_time_series(list(dict.fromkeys(h.path for h in files)), None)
    image = files[0].dataset
    scan, stack = next(iter(loaded.stacks.items()))
    rois = [
        roi
        for structure_set in structure_sets
        for roi in structure_set.rois
        if roi.frame_uid == text(image, "FrameOfReferenceUID")
        and not roi.is_empty
        and structure_set.is_clinicians(roi)
    ]

    def union(pattern: str) -> sitk.Image | None:
        """Several ROIs may sample one tissue, as Vessel_1 and Vessel_2."""
        named: list[Roi] = [r for r in rois if re.fullmatch(rf"({pattern})\d*", squash(r.name))]
        masks = [onto(roi.rasterise(stack.grid()).mask, scan.image) for roi in named]
        return functools.reduce(operator.or_, masks) if any(map(volume_cm3, masks)) else None

    tissues = {tissue: union(pattern) for tissue, pattern in ROI_NAMES.items()}
    if lacking := [tissue.name.title() for tissue, mask in tissues.items() if mask is None]:
        raise InputError(f"no ROI on its images is named {' or '.join(lacking)}. {NO_CLINICIANS}")
    patient = text(image, "PatientID") or folder.name
    return DrawnStudy(folder.name, patient, loaded.value, tissues, union(squash(SEARCH_BOX)))
