import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid

from agent.dicom.images.volumes import crop_onto, load_volume, onto
from pipelines.imaging.geometry import cropped, on_grid, touches_edge, widened
from tests.support.patients.scans import layout_of, series, unevenly, values


@pytest.mark.parametrize("slope", [0, 0.23, 1 / 3])  # the last puts voxels midway between others
@pytest.mark.parametrize("steps", [(3,) * 11, (3,) * 5 + (5,) * 6])
def test_a_crop_has_the_voxels_that_the_full_mask_has(tmp_path, steps, slope):
    slices, rng = unevenly(steps), np.random.default_rng(0)
    for dataset in slices:
        dataset.ImagePositionPatient[1] = round((dataset.ImagePositionPatient[2] - 100) * slope, 4)
    stack = layout_of(slices, tmp_path).only_stack()
    image, grid = load_volume(stack), stack.grid()
    for source in (image, sitk.Shrink(image, [2, 2, 2])) * 10:
        array = np.zeros(source.GetSize()[::-1], bool)
        box = tuple(slice(*sorted(rng.choice(n + 1, 2, replace=False))) for n in array.shape)
        array[box] = rng.random(array[box].shape) < 0.7
        crop, full = (move(on_grid(array, source), grid) for move in (crop_onto, onto))
        assert np.array_equal(values(widened(crop, grid)), values(full))
        assert crop.GetSize() == cropped(full).GetSize()
        assert touches_edge(crop, grid) == touches_edge(full)
        bare = crop_onto(cropped(on_grid(array, source)), stack.grid(bare=True))
        assert slope == 1 / 3 or np.array_equal(values(widened(bare, grid)), values(full))


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ({}, np.int16),
        ({"RescaleIntercept": -1024.5}, np.float32),
        ({"RescaleIntercept": 40_000}, np.float32),
    ],
)
def test_a_compact_volume_loses_no_value(tmp_path, change, kind):
    slices = series()
    slices[5].update(change)
    stack = layout_of(slices, tmp_path).only_stack()
    compact, plain = (sitk.GetArrayFromImage(load_volume(stack, each)) for each in (True, False))
    assert compact.dtype == kind
    assert plain.dtype == np.float32
    assert np.array_equal(compact, plain)


def test_compressed_slices_that_are_decoded_side_by_side_keep_their_order(tmp_path):
    slices = series()
    plain = load_volume(layout_of(slices, tmp_path / "plain").only_stack())
    for each in slices:
        each.compress(uid.RLELossless)
    packed = load_volume(layout_of(slices, tmp_path / "packed").only_stack())
    assert np.array_equal(sitk.GetArrayFromImage(packed), sitk.GetArrayFromImage(plain))
