"""Read a clinic's Spatial Registration (PS3.3 C.20.2)."""

from __future__ import annotations

import numpy as np
from pydicom import Dataset, uid

from agent.dicom.files import Header, parts, shows_broken_bytes, text
from agent.dicom.rois import FARTHEST_MM, items
from pipelines.contract import InputError
from pipelines.imaging.geometry import Floats

MODALITY = "REG"
MOST_STRETCH = 1.25


def frames_in(header: Header) -> dict[str, Floats]:
    """For each frame of reference, the matrix from its points to the object's own frame."""
    dataset = header.dataset
    if header.damage:
        raise InputError(f"It is damaged: {header.damage}. Send it again.")
    if text(dataset, "SOPClassUID") != uid.SpatialRegistrationStorage:
        raise InputError("Only a rigid registration can be a start. Export that one.")
    try:
        registered = items(dataset, "RegistrationSequence")
        frames = {text(each, "FrameOfReferenceUID"): matrix_in(each) for each in registered}
    except Exception as error:
        if not shows_broken_bytes(error):
            raise
        raise InputError("A matrix of it is corrupt, or is no motion. Export it again.") from error
    frames = {text(dataset, "FrameOfReferenceUID"): np.eye(4)} | frames
    frames.pop("", None)
    if len(frames) < 2:
        raise InputError("It does not name two frames of reference. Export it again.")
    return frames


def matrix_in(registration: Dataset) -> Floats:
    """Its matrices apply in their order. Of one that also scales or shears, the turn is kept."""
    matrix = np.eye(4)
    for step in items(registration, "MatrixRegistrationSequence", "MatrixSequence"):
        values = parts(step.get("FrameOfReferenceTransformationMatrix"))
        matrix = np.array(values, float).reshape(4, 4) @ matrix
    if not (np.abs(matrix) < FARTHEST_MM).all() or not np.allclose(matrix[3], [0, 0, 0, 1]):
        raise ValueError("a matrix is out of range")
    left, stretch, right = np.linalg.svd(matrix[:3, :3])
    if np.linalg.det(matrix) <= 0 or max(stretch[0], 1 / stretch[2]) > MOST_STRETCH:
        raise ValueError("a matrix mirrors or distorts")
    matrix[:3, :3] = left @ right
    return matrix


def matrix_between(header: Header, start_frame: str, end_frame: str) -> Floats | None:
    frames = frames_in(header)
    if start_frame == end_frame or not {start_frame, end_frame} <= frames.keys():
        return None
    return np.asarray(np.linalg.inv(frames[end_frame]) @ frames[start_frame])
