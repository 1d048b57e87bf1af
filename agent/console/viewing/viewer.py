"""What the review page shows of a result: its scan, and whatever else the pipeline was given."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

import numpy as np
import SimpleITK as sitk
from sqlalchemy import select

from agent.archive.instances.series_key import uid_of
from agent.archive.integrity import DamageError
from agent.archive.result_folder import PLAIN_RTSTRUCT, REPORT
from agent.archive.states import Ruling
from agent.archive.store import Archive
from agent.archive.tables import Instance, Job, Review, Series
from agent.archive.tables.json_types import CARRIED
from agent.common.structure_names import Aliases
from agent.console.viewing.differences import Difference, difference
from agent.console.viewing.earlier_scan import EarlierScan, series_under
from agent.console.viewing.shapes import Shape
from agent.console.viewing.slices import MR_WHITE, Slices, picture
from agent.console.viewing.stored_registration import (
    LEAST_FOLD_SHARE,
    StoredRegistration,
    folder_of_registration,
)
from agent.console.viewing.stored_scan import StoredScan
from agent.dicom.images.uneven_spacing import Lattice
from agent.dicom.images.volumes import load_volume
from agent.dicom.structures.structure_set import MODALITIES
from agent.dicom.write.read_back import OwnSet
from agent.inputs.registry import layout_of
from agent.inputs.search_box import SEARCH_BOX, mask_of_boxes
from agent.jobs.task import JobOutput
from agent.results.encodings import Editions, structure_set_in
from pipelines.contract import InputError
from pipelines.imaging.geometry import Floats, to_index

Window = Literal["soft tissue", "bone", "brain", "normal", "brighter", "darker"]
CT_WINDOWS_HU = {"soft tissue": (-160, 240), "bone": (-500, 1300), "brain": (-10, 90)}
MR_WINDOWS = {
    name: (0, int(fraction * MR_WHITE))
    for name, fraction in (("normal", 1), ("brighter", 0.6), ("darker", 1.6))
}
HOTTEST_SUV = 5


def report_of(archive: Archive, job: Job) -> JobOutput:
    """The job's stored report, or an empty one if that is gone or damaged."""
    with suppress(DamageError):
        return JobOutput.model_validate_json(archive.result_of(job, REPORT).content())
    return JobOutput()


def scan_under(own: OwnSet, archive: Archive, job: Job) -> StoredScan:
    query = select(Instance).where(Instance.id.in_(job.inputs[job.origin.draws_on]))
    with archive.reading() as db:
        rows = {(uid_of(each.series_uid), each.sop_uid): each for each in db.scalars(query)}
    images = [(archive.file_of(rows[own.series_uid, uid]), number) for uid, number in own.images]
    places = report_of(archive, job).uneven_places
    if places is None:  # an older job's report does not have them
        return StoredScan(images, Editions(archive, job).stack.lattice)
    return StoredScan(images, Lattice(np.array(places)) if places else None)


class Viewer:
    """Opening it reads the result and two slices. All else waits until a picture needs it."""

    def __init__(self, archive: Archive, job: Job, aliases: Aliases) -> None:
        self.archive = archive
        self.job = job
        self.aliases = aliases
        own = OwnSet(archive.result_of(job, PLAIN_RTSTRUCT).content())
        self.contours = dict(zip((e.name for e in job.structures), own.contours, strict=True))
        self.scan = scan_under(own, archive, job)
        shapes = {name: Shape.of_contours(each, self.scan) for name, each in self.contours.items()}
        carried = [each.name for each in job.structures if each.source == CARRIED]
        framed = carried or [each.name for each in job.structures if each.is_compact]
        self.pet_ids: list[int] = []
        self.earlier_ids: list[int] = []
        with archive.reading() as db:
            for input_name, ids in job.inputs.items():
                if not ids or input_name == job.origin.draws_on:
                    continue
                modality = db.scalar(select(Series.modality).join(Instance).filter_by(id=ids[0]))
                if modality == "PT":
                    self.pet_ids = ids
                elif modality in MODALITIES and len(ids) > 1:  # a set that comes with its scan
                    self.earlier_ids = ids
                elif modality in MODALITIES:
                    structure_set = structure_set_in(archive.files_of(ids)[0])
                    box = mask_of_boxes(structure_set, self.scan.stack.grid())
                    shapes[SEARCH_BOX] = Shape.of_mask(box, self.scan)
        self.slices = Slices(self.scan, shapes, [*framed, SEARCH_BOX])
        self.windows = CT_WINDOWS_HU if self.slices.is_ct else MR_WINDOWS
        self.registration_folder = folder_of_registration(job)
        self.loading_earlier = threading.Lock()
        self.loaded_earlier: EarlierScan | None = None
        self.comparing = threading.Lock()
        self.compared: tuple[object, dict[str, Difference]] = [], {}

    @cached_property
    def pet(self) -> sitk.Image:
        return load_volume(layout_of(self.archive.paths_of(self.pet_ids)).only_stack())

    @cached_property
    def registration(self) -> StoredRegistration | None:
        if not self.registration_folder:
            return None
        return StoredRegistration(self.archive, self.job, self.registration_folder)

    @property
    def registration_to_earlier(self) -> StoredRegistration | None:
        """A plug-in may have registered the scan to another of its inputs."""
        registration = self.registration
        if registration and self.earlier.first_image_uid in registration.image_uids:
            return registration
        return None

    def earlier_series(self) -> Series:
        """As the index has it now, for the audit trail."""
        if not self.earlier_ids:
            raise InputError("This job has no earlier scan.")
        with self.archive.reading() as db:
            return series_under(db, self.earlier_ids)

    @property
    def earlier(self) -> EarlierScan:
        """Several panes ask for it at once, and it is loaded once."""
        with self.loading_earlier:
            if self.loaded_earlier is None:
                self.loaded_earlier = EarlierScan(
                    self.archive, self.job, self.earlier_ids, self.slices, self.aliases
                )
            return self.loaded_earlier

    def reviews(self) -> list[tuple[str, int, int]]:
        """Each structure that a clinician has looked at, with the clinician's file and ROI."""
        query = select(Review.structure, Review.drawing_id, Review.roi).order_by(Review.structure)
        query = query.where(Review.job_id == self.job.id, Review.ruling != Ruling.UNTOUCHED)
        with self.archive.reading() as db:
            return [(name, file, roi) for name, file, roi in db.execute(query) if file]

    def differences(self) -> dict[str, Difference]:
        """A clinician may send another set while the job is open."""
        with self.comparing:
            reviews = self.reviews()
            if reviews != self.compared[0]:
                ids = sorted({file for _, file, _ in reviews})
                structure_sets = (
                    structure_set_in(each, self.aliases) for each in self.archive.files_of(ids)
                )
                rois = {file: each.rois for file, each in zip(ids, structure_sets, strict=True)}
                found = {
                    name: difference(name, rois[file][roi], self.contours[name], self.scan)
                    for name, file, roi in reviews
                }
                self.compared = reviews, found
            return self.compared[1]

    def places_apart(self) -> list[dict[str, Any]]:
        """Where each structure differs most from the clinician's, the widest gap first."""
        ranked = sorted(self.differences().items(), key=lambda e: -e[1].mm)
        return [
            {"name": name, "at": self.index_of(each.place)}
            for name, each in ranked
            if each.place is not None
        ]

    def places_of_folds(self) -> list[dict[str, Any]]:
        places = self.registration.places_of_folds() if self.registration else []
        return [{"at": self.index_of(each)} for each in places]

    def index_of(self, point: Floats) -> list[int]:
        return [round(each) for each in to_index(self.slices.voxel, point)]

    def overlays(self) -> list[str]:
        """What a bare picture lacks."""
        has = {
            "the PET": self.pet_ids,
            "the clinician's contours": self.reviews(),
            "the marks of folds": self.registration_folder,
        }
        return [name for name, is_there in has.items() if is_there]

    def describe(self) -> dict[str, Any]:
        slices = self.slices
        names = [name for name in slices.shapes if name in self.contours]
        return {
            "size": slices.size.tolist(),
            "spacing": slices.spacing.tolist(),
            "extent": slices.extent_of(slices.framed).tolist(),
            "centres": {name: slices.centre_of(name).tolist() for name in names},
            "windows": list(self.windows),
            "earlier": bool(self.earlier_ids),
            "fusion": bool(self.earlier_ids and self.registration_folder),
            "reviewed": bool(self.reviews()),
            "pet": HOTTEST_SUV if self.pet_ids else None,
            "overlays": self.overlays(),
        }

    def cut(self, axis: int, index: int, window: Window, bare: bool) -> dict[str, Any]:
        """A `bare` picture waits for none of the overlays."""
        slices = self.slices
        index = min(index, int(slices.size[axis]) - 1)
        shown = self.plane(slices, axis, index, window)
        if bare:
            return shown
        clinician_shapes = {
            name: each.clinician_shape
            for name, each in self.differences().items()
            if each.clinician_shape.slices
        }
        shown["theirs"] = slices.outlines(clinician_shapes, axis, index)
        if self.pet_ids:
            shown["pet"] = picture(slices.plane_of(self.pet, axis, index), 0, HOTTEST_SUV)
        if self.registration and self.registration.folds is not None:
            is_folded = slices.plane_of(self.registration.folds, axis, index) > LEAST_FOLD_SHARE
            shown["folds"] = slices.outline_of(is_folded, axis)
        return shown

    def earlier_cut(self, axis: int, at: Sequence[int], window: Window) -> dict[str, Any]:
        """The earlier scan's own plane through the counterpart of an index of the job's scan."""
        slices = self.earlier.slices
        registration = self.registration_to_earlier
        framing, shift = self.earlier.shifts(axis, np.array(at, float), registration)
        level = ((at[axis] + 0.5) * self.slices.spacing[axis] + shift[axis]) // slices.spacing[axis]
        shown = self.plane(slices, axis, int(level), window)
        shifts = {"framing": framing.tolist(), "shift": shift.tolist()}
        return shown | shifts | {"caption": self.earlier.caption}

    def fused_cut(self, axis: int, index: int, window: Window, bare: bool) -> dict[str, Any]:
        """The job's plane, and the earlier scan warped onto it as far as the registration goes."""
        if self.registration is None:
            raise InputError("This job has no stored registration.")
        index = min(index, int(self.slices.size[axis]) - 1)
        shown = self.cut(axis, index, window, bare)
        if self.registration_to_earlier is None:
            return shown | {"caption": "Not fused: the registration leads to another scan"}
        earlier = self.earlier.slices
        fraction = earlier.reformats.read_more()
        if fraction < 1:
            caption = f"Not fused yet: reading the earlier scan, {fraction:.0%}"
            return shown | {"unfinished": True, "caption": caption}
        points = self.slices.points_of(axis, index)
        is_covered = self.registration.covers(points)
        values = np.full(is_covered.shape, np.nan, np.float32)
        values[is_covered] = earlier.values_at(self.registration.warped(points[is_covered]))
        if np.isnan(values).all():
            return shown | {"caption": "Not fused: the registration does not reach this level"}
        shown["warped"] = picture(values, *self.levels_of(earlier, window))
        shown["reach"] = self.slices.outline_of(~np.isnan(values), axis)
        coarse = ", coarse" if earlier.reformats.is_coarse else ""
        return shown | {"caption": f"Fused. The earlier scan is amber{coarse}"}

    def levels_of(self, slices: Slices, window: Window) -> tuple[int, int]:
        """The planning CT beside a T2 has one window."""
        if window not in self.windows:
            raise InputError("That window is for another modality.")
        if slices.is_ct and not self.slices.is_ct:
            return CT_WINDOWS_HU["soft tissue"]
        return self.windows[window]

    def plane(self, slices: Slices, axis: int, index: int, window: Window) -> dict[str, Any]:
        levels = self.levels_of(slices, window)
        shown = {"mm": (slices.spacing * slices.size).tolist(), "marks": slices.side_letters(axis)}
        if not 0 <= index < slices.size[axis]:
            blank = picture(np.zeros((1, 1)), 0, 1)
            return shown | {"title": "Its scan does not reach this level", "image": blank}
        shown["title"] = slices.title(axis, index)
        if slices.is_reformat(axis):  # before the picture, as another pane may read the rest
            fraction = slices.reformats.read_more()
            shown["unfinished"] = fraction < 1
            if fraction < 1:
                shown["title"] += f" · reading, {fraction:.0%}"
            elif slices.reformats.is_coarse:
                shown["title"] += " · coarse"
        shown["image"] = picture(slices.plane(axis, index), *levels)
        shown["outlines"] = slices.outlines(slices.shapes, axis, index)
        return shown
