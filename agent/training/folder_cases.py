"""Read a site's training cases: a folder for each patient, of DICOM or of NIfTI."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import SimpleITK as sitk

from agent.common.structure_names import NO_ALIASES, Aliases, has_makers_mark, squash, standard_name
from agent.dicom.files import Header, by_series, files_under, text
from agent.dicom.images.stacks import lay_out
from agent.dicom.images.volumes import load_volume, onto
from agent.dicom.structures.approval import rejection_of
from agent.dicom.structures.structure_set import MODALITIES, StructureSet
from agent.intake.folders.survey import Survey
from pipelines.contract import Case, InputError
from pipelines.imaging.geometry import volume_cm3

Reader = Callable[[], Case]
NO_CLINICIANS = "A REJECTED set does not count, nor do unapproved AUTOMATIC contours."


def case_folders(root: Path) -> list[Path]:
    folders = sorted(p for p in root.iterdir() if p.is_dir() and not p.name.startswith((".", "__")))
    if not folders:
        raise InputError(f"{root} holds no case. Give each patient a folder of their own in it.")
    return folders


def readers_of(root: Path, names: Sequence[str], aliases: Aliases) -> dict[str, list[Reader]]:
    return {each.name: [partial(read_case, each, names, aliases)] for each in case_folders(root)}


def read_case(folder: Path, names: Sequence[str], aliases: Aliases = NO_ALIASES) -> Case:
    files = [path for path in files_under([folder]) if not path.name.startswith(".")]
    nifti = [path for path in files if path.name.lower().endswith((".nii", ".nii.gz"))]
    try:
        image, masks = (
            read_nifti(nifti, names, aliases) if nifti else read_dicom(files, names, aliases)
        )
    except InputError as error:
        raise InputError(f"Case {folder.name}: {error}") from error
    drawn = {name: onto(masks[name], image) for name in names if name in masks}
    return Case(folder.name, image, {name: m for name, m in drawn.items() if volume_cm3(m)})


def read_nifti(
    files: Sequence[Path], names: Sequence[str], aliases: Aliases
) -> tuple[sitk.Image, dict[str, sitk.Image]]:
    found: dict[str, sitk.Image] = {}
    by_maker: set[str] = set()
    for path in sorted(files, key=lambda path: has_makers_mark(stem_of(path))):
        stem = stem_of(path)
        known = {squash(standard_name(each) or each): each for each in ("ct", *names)}
        name = known.get(squash(standard_name(stem, aliases) or stem))
        if name and has_makers_mark(stem):
            if name in found.keys() - by_maker:
                continue
            by_maker.add(name)
        if name in found:
            raise InputError(f"two files stand for {name}. Remove one.")
        if name:
            try:
                found[name] = sitk.ReadImage(path, sitk.sitkFloat32)
            except RuntimeError as error:
                raise InputError(f"{path.name} is not a readable NIfTI file.") from error
            if found[name].GetDimension() != 3:
                raise InputError(f"{path.name} is not a 3D image.")
    if "ct" not in found:
        raise InputError("there is no ct.nii.gz.")
    image = found.pop("ct")
    if sitk.GetArrayViewFromImage(image).min() > -500:
        raise InputError("ct.nii.gz holds no air (-1000), so it is not in HU.")
    return image, {name: mask > 0.5 for name, mask in found.items()}


def stem_of(path: Path) -> str:
    return path.name[: path.name.lower().rindex(".nii")]


def read_dicom(
    files: Sequence[Path], names: Sequence[str], aliases: Aliases
) -> tuple[sitk.Image, dict[str, sitk.Image]]:
    series, structure_sets = read_clinical(files, "CT", aliases)
    pairs = [
        (part, series[number])
        for structure_set in structure_sets
        for part in map(structure_set.within, structure_set.frame_uids)
        for number in part.scans_among(series)
        if part.clinicians_organs(names)
    ]
    if len(pairs) != 1:
        raise InputError(
            f"it needs one CT with one clinician's RTSTRUCT or SEG on it, and has {len(pairs)}. "
            f"{NO_CLINICIANS}"
        )
    structure_set, headers = pairs[0]
    stack = lay_out(headers).only_stack()
    rois = structure_set.clinicians_organs(names)
    masks = {name: roi.rasterise(stack.grid()).mask for name, roi in rois.items()}
    return load_volume(stack), masks


def read_clinical(
    files: Iterable[Path], modality: str, aliases: Aliases = NO_ALIASES
) -> tuple[list[list[Header]], list[StructureSet]]:
    """A case's series of one modality, and its sets, less rejected ones and the node's own."""
    survey = Survey()
    headers = list(survey.headers(files))
    if survey.unreadable:
        raise InputError(survey.unreadable[0])
    series = by_series(each for each in headers if text(each.dataset, "Modality") == modality)
    structure_sets = [
        StructureSet(each, aliases)
        for each in headers
        if text(each.dataset, "Modality") in MODALITIES
    ]
    return series, [
        structure_set
        for structure_set in structure_sets
        if not structure_set.is_ours and not rejection_of(structure_set, structure_sets)
    ]
