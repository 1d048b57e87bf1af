import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from agent.dicom.images.volumes import load_volume
from agent.dicom.write.header import Origin
from agent.dicom.write.parametric_map import encode_map
from pipelines.contract import Map
from pipelines.imaging.geometry import on_grid, to_index
from pipelines.result_checks import BreachError, map_of
from tests.support import validation_errors
from tests.support.patients.dynamics import as_enhanced, time_points
from tests.support.patients.scans import layout_of, series, toy_image, values


def oblique():
    image = toy_image()
    image.SetDirection(sitk.Euler3DTransform((0, 0, 0), 0.2, 0.1, 0.3).GetMatrix())
    return series(image, modality="MR")


@pytest.mark.parametrize(
    ("images", "planes"),
    [
        (oblique, slice(3, 8)),
        (oblique, slice(1)),
        (lambda: as_enhanced(time_points()), slice(None)),
    ],
)
def test_a_map_is_valid_and_has_each_value_in_its_place(tmp_path, images, planes):
    stack = layout_of(images(), tmp_path).stacks[-1]
    grid = load_volume(stack)[:, :, planes]
    image = on_grid(np.random.default_rng(0).uniform(-5, 300, values(grid).shape), grid)
    path = tmp_path / "map"
    path.write_bytes(encode_map(Map("Wash-in", image, "%/min"), 2, stack, Origin("dce", "2")))
    assert validation_errors(path) == []
    written = pydicom.dcmread(path)
    (mapping,) = written.SharedFunctionalGroupsSequence[0].RealWorldValueMappingSequence
    assert mapping.MeasurementUnitsCodeSequence[0].CodeValue == "%/min"
    assert written.SeriesNumber == 9007
    assert written.NumberOfFrames == image.GetDepth()
    for number, frame in enumerate(written.PerFrameFunctionalGroupsSequence, 1):
        corner = to_index(image, frame.PlanePositionSequence[0].ImagePositionPatient)
        assert corner == pytest.approx([0, 0, plane := round(corner[2])], abs=1e-3)
        found = highdicom.imread(path).get_frame(number)
        assert np.abs(found - values(image)[plane]).max() < 0.01


@pytest.mark.parametrize(
    ("name", "value", "unit"),
    [("", 1, "%"), ("x" * 17, 1, "%"), ("a", 1, "µm"), ("a", np.inf, "%")],
)
def test_a_map_that_cannot_be_written_is_the_pipelines_fault(name, value, unit):
    with pytest.raises(BreachError, match="map"):
        map_of(Map(name, sitk.GetImageFromArray(np.full((2, 2, 2), value, "f4")), unit))
