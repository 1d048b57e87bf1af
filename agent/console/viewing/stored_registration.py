"""The registration that carried a job's contours, read back from its REG objects."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from agent.archive.result_folder import PLAIN_EDITION, UNSENT, object_name
from agent.archive.store import Archive
from agent.archive.tables import Job
from agent.dicom import reg
from agent.dicom.files import items, read, text
from agent.results.encodings import DEFORMABLE, RIGID
from pipelines.imaging.geometry import (
    Bools,
    Floats,
    index_to_patient,
    to_index,
    transform,
    voxels,
)
from pipelines.registration.folds import folds_in

MOST_FOLDS_LISTED = 20
LEAST_FOLD_SHARE = 0.1  # of a pixel, so that a fold that lies between two slices shows on both


def folder_of_registration(job: Job) -> str | None:
    """None if the pipeline gave none. Older releases kept none within one frame of reference."""
    for folder in (PLAIN_EDITION, UNSENT):
        if object_name(DEFORMABLE, folder) in job.digests:
            return folder
    return None


class StoredRegistration:
    """It takes points of the job's scan to those of the scan with the `image_uids`, in mm."""

    def __init__(self, archive: Archive, job: Job, folder: str) -> None:
        rigid, deformable = (
            read(archive.result_of(job, object_name(kind, folder)).content())
            for kind in (RIGID, DEFORMABLE)
        )
        self.rigid = np.linalg.inv(reg.matrix_in(items(rigid, "RegistrationSequence")[1]))
        source = items(deformable, "DeformableRegistrationSequence")[0]
        images = items(source, "ReferencedImageSequence")
        self.image_uids = {text(each, "ReferencedSOPInstanceUID") for each in images}
        (grid,) = items(source, "DeformableRegistrationGridSequence")
        across, down = np.array(grid.ImageOrientationPatient, float).reshape(2, 3)
        self.shifts = sitk.GetImageFromArray(reg.vectors_in(grid), isVector=True)
        self.shifts.SetOrigin([float(each) for each in grid.ImagePositionPatient])
        self.shifts.SetSpacing([float(each) for each in grid.GridResolution])
        self.shifts.SetDirection(np.column_stack([across, down, np.cross(across, down)]).ravel())

    def covers(self, points: Floats) -> Bools:
        """The warp was fitted only in a box around the carried structures."""
        indices = to_index(self.shifts, points)
        return np.asarray(
            ((indices >= 0) & (indices <= np.array(self.shifts.GetSize()) - 1)).all(-1)
        )

    def warped(self, points: Floats) -> Floats:
        """For (count, 3) points that it `covers`."""
        from scipy import ndimage  # slow to import

        indices = to_index(self.shifts, points).T[::-1]
        vectors = sitk.GetArrayViewFromImage(self.shifts)
        shifts = [ndimage.map_coordinates(vectors[..., n], indices, order=1) for n in range(3)]
        return np.asarray(points + np.column_stack(shifts))

    def counterpart(self, point: Floats) -> Floats:
        """Beyond the warp's box, the rigid part is all that is known."""
        if self.covers(point):
            return np.asarray(self.warped(point[None])[0])
        return transform(self.rigid, point)

    @cached_property
    def folds(self) -> sitk.Image | None:
        """1 where it folds, and 0 elsewhere. None if it folds nowhere."""
        mask = folds_in(self.shifts)
        return sitk.Cast(mask, sitk.sitkFloat32) if voxels(mask).any() else None

    def places_of_folds(self) -> list[Floats]:
        """A point within each separate fold, the largest first."""
        from scipy import ndimage

        if self.folds is None:
            return []
        labels: NDArray[np.int_] = ndimage.label(voxels(self.folds), np.ones((3, 3, 3)))[0]
        largest = np.argsort(-np.bincount(labels.ravel())[1:], kind="stable")[:MOST_FOLDS_LISTED]
        places = []
        for number in largest + 1:
            cells = np.argwhere(labels == number)
            middle = cells[np.linalg.norm(cells - cells.mean(0), axis=1).argmin()]
            places.append(transform(index_to_patient(self.folds), middle[::-1]))
        return places
