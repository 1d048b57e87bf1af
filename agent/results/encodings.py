"""A result's DICOM objects, as each destination wants them.

An edition is a folder that appears whole and never changes, so its UIDs are fixed before the
first send. Every other edition is made from the plain one, whose contours are exact.
"""

from __future__ import annotations

import fnmatch
import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath

import SimpleITK as sitk
from pydantic import BaseModel
from pydicom.uid import generate_uid

from agent.archive.integrity import Stored
from agent.archive.result_folder import PLAIN_EDITION, PLAIN_RTSTRUCT, object_name
from agent.archive.states import UNFINISHED
from agent.archive.store import Archive
from agent.archive.tables import Job
from agent.archive.tables.json_types import StructureSummary
from agent.common.disk import digest_of, write_folder
from agent.common.structure_names import NO_ALIASES, Aliases, colour_of
from agent.config.parties import Appearance
from agent.dicom.files import Header, by_series, read, read_header
from agent.dicom.images.stacks import Stack, lay_out
from agent.dicom.structures.rois import Roi
from agent.dicom.structures.structure_set import StructureSet
from agent.dicom.write.header import Origin, Region
from agent.results.derived import emptied_by_reviewer
from pipelines.contract import Finding, InputError, Map, Outcome, Registration
from pipelines.imaging.geometry import nothing_on


class Edition(BaseModel):
    keyholes: bool = False
    looks: Mapping[str, Appearance] = {}
    left_out: tuple[str, ...] = ()
    emptied: tuple[str, ...] = ()  # derived from what is left out
    replaces: str | None = None
    holds: tuple[str, ...] = ()
    released_by: str | None = None

    @property
    def name(self) -> str:
        settings = self.model_dump_json(exclude_defaults=True)
        if settings == "{}":
            return PLAIN_EDITION
        return hashlib.sha256(settings.encode()).hexdigest()[:12]

    def file_name(self, kind: str) -> str:
        return object_name(kind, self.name)


PLAIN = Edition()
RIGID, DEFORMABLE = "REG", "REG-deformable"
# Objects that only some results have, as patterns of their kinds, by what `send` calls them.
# They are the same for every destination, so they lie in the plain edition alone.
EXTRAS = {"REG": f"{RIGID}*", "REG-rigid": RIGID, "MAP": "MAP-*"}


def encode_edition(
    edition: Edition,
    structures: Sequence[StructureSummary],
    masks: Mapping[str, sitk.Image],
    stack: Stack,
    origin: Origin,
    patient_key: str,
) -> dict[str, bytes]:
    from agent.dicom.write.encode import encode  # highdicom is slow to import

    regions = []
    for structure in structures:
        if structure.name not in edition.left_out:
            look = edition.looks.get(structure.name, Appearance())
            region = Region(
                name=structure.name,
                label=structure.label(look.name),
                role=look.type or structure.role,
                colour=look.colour or structure.colour or colour_of(structure.name),
                mask=masks[structure.name],
                cut=structure.cut,
                baseline_cm3=structure.change_from_cm3,
                earlier_name=structure.earlier_name,
                change_margin=structure.change_margin,
                tracking_uid=generate_uid(entropy_srcs=[patient_key, structure.name]),
                source=structure.source,
            )
            regions.append(region)
    if len({region.label.casefold() for region in regions}) < len(regions):
        raise InputError("A destination's `structures` table gives two structures one name.")
    origin = replace(
        origin,
        replaces=edition.replaces,
        findings=[*(Finding(text, Outcome.HELD) for text in edition.holds), *origin.findings],
        released_by=edition.released_by,
    )
    files = encode(regions, stack, origin, edition.keyholes)
    return {f"{kind}.dcm": file for kind, file in files.items()}


def encode_registrations(
    registration: Registration, scan: Stack, other_scan: Stack, origin: Origin
) -> dict[str, bytes]:
    from agent.dicom.write.reg import encode_registration

    names = f"{RIGID}.dcm", f"{DEFORMABLE}.dcm"
    return dict(
        zip(names, encode_registration(registration, scan, other_scan, origin), strict=True)
    )


def encode_maps(maps: Sequence[Map], stack: Stack, origin: Origin) -> dict[str, bytes]:
    from agent.dicom.write.parametric_map import encode_map

    return {f"MAP-{n}.dcm": encode_map(each, n, stack, origin) for n, each in enumerate(maps, 1)}


def digests_of(edition: Edition, files: Mapping[str, bytes]) -> dict[str, str]:
    return {f"{edition.name}/{name}": digest_of(files[name]) for name in files}


def structure_set_in(file: Stored, aliases: Aliases = NO_ALIASES) -> StructureSet:
    return StructureSet(Header(file.path, read(file.content())), aliases)


class Editions:
    """The stored result of a finished job."""

    def __init__(self, archive: Archive, job: Job) -> None:
        self.archive, self.job = archive, job
        self.folder = archive.result_folder(job.id)
        self.structures = job.structures

    @cached_property
    def structure_set(self) -> StructureSet:
        return structure_set_in(self.archive.result_of(self.job, PLAIN_RTSTRUCT))

    @cached_property
    def stack(self) -> Stack:
        paths = self.archive.paths_of(self.job.inputs[self.job.origin.draws_on])
        (headers,) = (
            headers
            for headers in by_series(map(read_header, paths))
            if self.structure_set.is_on(headers[0].dataset)
        )
        return self.structure_set.stack_in(lay_out(headers))

    @cached_property
    def rois(self) -> dict[str, Roi]:
        return dict(
            zip((each.name for each in self.structures), self.structure_set.rois, strict=True)
        )

    @cached_property
    def masks(self) -> dict[str, sitk.Image]:
        """Each is a crop of the stack's grid."""
        return {
            name: self.judged[name] if name in self.judged else self.mask_of(name)
            for name in self.rois
        }

    @cached_property
    def judged(self) -> dict[str, sitk.Image]:
        """The masks that a clinician's contours are compared with."""
        return {each.name: self.mask_of(each.name) for each in self.structures if each.is_judged}

    def mask_of(self, name: str) -> sitk.Image:
        roi, grid = self.rois[name], self.grid
        return nothing_on(grid) if roi.is_empty else roi.crop_on(grid)

    @cached_property
    def grid(self) -> sitk.Image:
        return self.stack.grid()

    def ensure(self, edition: Edition) -> None:
        """Write the edition, if this is the first time that it is wanted."""
        job = self.job
        first = edition.file_name("RTSTRUCT")
        if edition == PLAIN or self.is_written(first):
            return
        structures = []
        masks = dict(self.masks)
        findings = [*job.input_findings, *job.result_findings]
        for structure in self.structures:
            if structure.name in edition.emptied:
                masks[structure.name] = nothing_on(self.grid)
                findings.append(
                    emptied_by_reviewer(structure.name, structure.lacks(edition.left_out))
                )
                structure = structure.model_copy(update={"cut": False})
            structures.append(structure)
        origin = Origin(
            pipeline=job.pipeline,
            version=job.origin.version,
            models=job.origin.models,
            revision=job.revision,
            findings=findings,
        )
        files = encode_edition(edition, structures, masks, self.stack, origin, job.patient_key)
        with self.archive.writing() as db:
            if not (stored := db.get(Job, job.id)):
                raise InputError(f"Job {job.id} has been erased.")
            job.digests = job.digests | stored.digests
            if not self.is_written(first):  # or another process was quicker
                folder = self.folder.edition(edition.name)
                shutil.rmtree(folder, ignore_errors=True)  # left by a crash
                write_folder(folder, files)
                job.digests = job.digests | digests_of(edition, files)
                stored.digests = job.digests

    def files_for(self, edition: Edition, wanted: Sequence[str]) -> dict[str, str]:
        """By kind, the paths in the job's folder. Most results have no extras."""
        files = {kind: edition.file_name(kind) for kind in wanted if kind not in EXTRAS}
        for pattern in (PLAIN.file_name(EXTRAS[each]) for each in wanted if each in EXTRAS):
            names = {
                PurePath(name).stem: name for name in fnmatch.filter(self.job.digests, pattern)
            }
            files |= sorted(names.items())
        return files

    def is_written(self, name: str) -> bool:
        """A job that has not ended may have been computed anew, into an empty folder."""
        is_there = self.job.state not in UNFINISHED or self.folder.file(name).exists()
        return name in self.job.digests and is_there
