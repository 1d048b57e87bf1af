"""Read a clinic's registration (PS3.3 C.20.2 and C.20.3) as a rigid motion; say where none fits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset, uid

from agent.common.limits import FARTHEST_MM
from agent.dicom.files import Header, items, shows_broken_bytes, text
from agent.dicom.images.stacks import Stack
from agent.dicom.values import parts
from pipelines.contract import Code, Finding, InputError
from pipelines.imaging.geometry import Floats, transform

MODALITY = "REG"
MOST_STRETCH = 1.25
SAMPLES_ACROSS = 16  # of a deformable one's grid
NO_REGISTRATION_OBJECT = Finding(
    "Both scans have the same FrameOfReferenceUID, so no REG object is sent: it would register "
    "that frame to itself. The contours still come from the node's own registration. A planning "
    "system takes the two scans as aligned, so check their fusion before you use it.",
    code=Code.INPUT_NOTE,
)


def share_a_frame(one: Stack, other: Stack) -> bool:
    """A Spatial Registration relates frames of reference (PS3.3 A.39.1.1), so it needs two.

    A deformable one may name images within one frame, but only those of its source. A reader could
    not tell its result from its source by their frames, and so gets neither object.
    """
    frames = {text(each.headers[0].dataset, "FrameOfReferenceUID") for each in (one, other)}
    return len(frames) == 1


@dataclass(frozen=True)
class FrameMatrices:
    """For each frame of reference, the matrix from its points to the object's own frame."""

    matrices: dict[str, list[list[float]]]
    is_rigid: bool

    def between(self, start_frame: str, end_frame: str) -> Floats | None:
        if start_frame == end_frame or not {start_frame, end_frame} <= self.matrices.keys():
            return None
        return np.asarray(np.linalg.inv(self.matrices[end_frame]) @ self.matrices[start_frame])


def read_registration(header: Header) -> FrameMatrices:
    matrices = {frame: matrix.tolist() for frame, matrix in frames_in(header).items()}
    is_rigid = text(header.dataset, "SOPClassUID") == uid.SpatialRegistrationStorage
    return FrameMatrices(matrices, is_rigid)


def frames_in(header: Header) -> dict[str, Floats]:
    dataset = header.dataset
    if header.damage:
        raise InputError(f"It is damaged: {header.damage}. Send it again.")
    try:
        registered = items(dataset, "RegistrationSequence")
        frames = {text(each, "FrameOfReferenceUID"): matrix_in(each) for each in registered}
        for each in items(dataset, "DeformableRegistrationSequence"):
            frames[text(each, "SourceFrameOfReferenceUID")] = np.linalg.inv(motion_in(each))
    except Exception as error:
        if not shows_broken_bytes(error):
            raise
        raise InputError(
            "It is corrupt, or does not describe a movement. Export it again."
        ) from error
    frames = {text(dataset, "FrameOfReferenceUID"): np.eye(4)} | frames
    frames.pop("", None)
    if len(frames) < 2:
        raise InputError("It does not name two frames of reference. Export it again.")
    return frames


def matrix_in(registration: Dataset) -> Floats:
    return rigid_part(product(items(registration, "MatrixRegistrationSequence", "MatrixSequence")))


def motion_in(source: Dataset) -> Floats:
    """The rigid motion that is nearest to a deformable one, from the object's own frame."""
    before, after = (
        product(items(source, f"{when}DeformationMatrixRegistrationSequence"))
        for when in ("Pre", "Post")
    )
    if not (grids := items(source, "DeformableRegistrationGridSequence")):
        return rigid_part(after @ before)
    starts, shifts = samples_of(grids[0])
    ends = transform(after, transform(before, starts) + shifts)
    left, _, right = np.linalg.svd((ends - ends.mean(0)).T @ (starts - starts.mean(0)))
    matrix = np.eye(4)
    matrix[:3, :3] = left @ right
    matrix[:3, 3] = ends.mean(0) - matrix[:3, :3] @ starts.mean(0)
    return rigid_part(matrix)


def vectors_in(grid: Dataset) -> Floats:
    """As (slice, row, column, axis). One that is NaN is undefined."""
    size = np.array(grid.GridDimensions, int)
    order = "<" if grid.original_encoding[1] is not False else ">"
    return np.frombuffer(grid.VectorGridData, f"{order}f4").reshape(*size[::-1], 3)


def samples_of(grid: Dataset) -> tuple[Floats, Floats]:
    """Some of its points and their vectors."""
    vectors = vectors_in(grid)
    steps = np.maximum(np.array(vectors.shape[2::-1]) // SAMPLES_ACROSS, 1)
    vectors = vectors[:: steps[2], :: steps[1], :: steps[0]]
    if not (defined := np.isfinite(vectors).all(-1)).any():
        raise ValueError("no vector is defined")
    across, down = np.array(grid.ImageOrientationPatient, float).reshape(2, 3)
    mm = np.argwhere(defined)[:, ::-1] * steps * np.array(grid.GridResolution, float)
    origin = np.array(grid.ImagePositionPatient, float)
    return origin + mm @ [across, down, np.cross(across, down)], vectors[defined].astype(float)


def product(steps: Sequence[Dataset]) -> Floats:
    """Matrices apply in their order."""
    matrix = np.eye(4)
    for step in steps:
        values = parts(step.get("FrameOfReferenceTransformationMatrix"))
        matrix = np.array(values, float).reshape(4, 4) @ matrix
    return matrix


def rigid_part(matrix: Floats) -> Floats:
    """Of one that also scales or shears, the turn is kept."""
    if not (np.abs(matrix) < FARTHEST_MM).all() or not np.allclose(matrix[3], [0, 0, 0, 1]):
        raise ValueError("a matrix is out of range")
    left, stretch, right = np.linalg.svd(matrix[:3, :3])
    if np.linalg.det(matrix) <= 0 or max(stretch[0], 1 / stretch[2]) > MOST_STRETCH:
        raise ValueError("a matrix mirrors or distorts")
    matrix[:3, :3] = left @ right
    return matrix
