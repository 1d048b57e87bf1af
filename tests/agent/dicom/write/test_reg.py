import numpy as np
import pydicom
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from agent.dicom import reg
from agent.dicom.files import read_header
from agent.dicom.write.header import Origin, item
from agent.dicom.write.reg import encode_registration
from pipelines.contract import Scan
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import transform
from pipelines.registration.deformable import Warp
from pipelines.registration.record import record_of
from tests.support import validation_errors
from tests.support.patients.plans import ct
from tests.support.patients.scans import layout_of, toy_image

RIGID = np.eye(4)
RIGID[:3] = np.c_[Rotation.from_rotvec([0.1, -0.05, 0.2]).as_matrix(), [30, -200, 7]]
POINTS = np.array([[3.0, -8, 110], [-6, 1, 118], [12.5, 4, 121]])


def warped(points):
    return transform(RIGID, points) + 2 * np.sin(points[..., ::-1] / 25)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """From a warp on an oblique grid with left-handed axes, as a sagittal scan may have."""
    folder, affine = tmp_path_factory.mktemp("reg"), np.eye(4)
    affine[:3] = np.c_[Rotation.from_rotvec([0.2, 0, 0]).as_matrix() * [1, 1, -2], [-20, -30, 140]]
    grid = Volume(torch.zeros(1, 24, 48, 48), affine)
    points = grid.holding(grid.tensor(warped(grid.points().numpy())).movedim(-1, 0))
    found = record_of(Warp((), points, 1, 0, False, RIGID), Scan(toy_image()))
    later, first = (layout_of(ct(week), folder / str(week)).only_stack() for week in (4, 0))
    paths = folder / "rigid.dcm", folder / "deformable.dcm"
    for path, content in zip(paths, encode_registration(found, later, first, Origin("a", "1"))):  # noqa: B905
        path.write_bytes(content)
    return paths, *(each.headers[0].dataset.FrameOfReferenceUID for each in (later, first))


def test_both_objects_are_valid(written):
    assert [error for path in written[0] for error in validation_errors(path)] == []


def test_the_matrix_leads_from_the_source_frame_to_the_objects_own(written):
    """By PS3.3 C.20.2.1.1, with none of the product's code."""
    (path, _), later, first = written
    rigid = pydicom.dcmread(path)
    (source,) = (each for each in rigid.RegistrationSequence if each.FrameOfReferenceUID == first)
    (step,) = source.MatrixRegistrationSequence[0].MatrixSequence
    matrix = np.reshape(step.FrameOfReferenceTransformationMatrix, (4, 4))
    assert rigid.FrameOfReferenceUID == later
    assert transform(matrix, transform(RIGID, POINTS)) == pytest.approx(POINTS, abs=1e-4)


def test_the_grid_leads_from_the_objects_own_frame_to_the_source(written):
    """By PS3.3 C.20.3.1.1 and C.20.3.1.3, with none of the product's code."""
    (_, path), later, first = written
    deformable = pydicom.dcmread(path)
    source = deformable.DeformableRegistrationSequence[0]
    (grid,) = source.DeformableRegistrationGridSequence
    vectors = np.frombuffer(grid.VectorGridData, "<f4").reshape(*grid.GridDimensions[::-1], 3)
    rows, columns = np.reshape(grid.ImageOrientationPatient, (2, 3))
    axes = np.array([rows, columns, np.cross(rows, columns)])
    indices = (POINTS - grid.ImagePositionPatient) @ axes.T / grid.GridResolution
    shifts = [ndimage.map_coordinates(each, indices.T, order=1) for each in vectors.T]
    assert deformable.FrameOfReferenceUID == later
    assert source.SourceFrameOfReferenceUID == first
    assert POINTS + np.transpose(shifts) == pytest.approx(warped(POINTS), abs=0.02)


def test_a_deformable_one_is_read_as_its_nearest_motion_with_its_matrices(written):
    (_, path), later, first = written
    source = (header := read_header(path)).dataset.DeformableRegistrationSequence[0]
    found = transform(reg.read_registration(header).between(later, first), POINTS)
    assert found == pytest.approx(warped(POINTS), abs=2)
    (grid,) = source.DeformableRegistrationGridSequence
    vectors = np.full(len(grid.VectorGridData) // 4, np.nan, "<f4").reshape(-1, 3)
    vectors[len(vectors) // 2 :] = 1, 2, 3
    grid.VectorGridData = vectors.tobytes()
    step = [item(FrameOfReferenceTransformationMatrix=RIGID.ravel().tolist())]
    source.PreDeformationMatrixRegistrationSequence = step
    source.PostDeformationMatrixRegistrationSequence = step
    expected = transform(RIGID, transform(RIGID, POINTS) + vectors[-1])
    assert transform(reg.read_registration(header).between(later, first), POINTS) == pytest.approx(
        expected
    )
