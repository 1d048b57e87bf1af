"""Slices are named alike, however the scan is stored."""

import numpy as np
import pytest
import SimpleITK as sitk

from pipelines.imaging.geometry import cropped, upright
from pipelines.imaging.slice_numbers import SliceNumbers, note_places


def mask_on(*slices):
    """Of ten slices from z = 100 to 127 mm, counted from 1."""
    array = np.zeros((10, 4, 5), bool)
    array[np.array(slices) - 1, 1:3, 1:3] = True
    return upright(array, (1, 2, 3), (0, 0, 100))


@pytest.mark.parametrize("axes", ["LPS", "RPI", "RAS", "LAI", "ALS", "PLI"])
def test_slices_count_from_the_feet_however_the_patient_lay(axes):
    mask = sitk.DICOMOrient(mask_on(1, 3, 7, 8), axes)
    numbers = SliceNumbers.of(mask)
    assert numbers.name(np.array([2, 2, 104])) == "slice 2 (z = 103 mm)"
    assert numbers.widest_gap_in(cropped(mask)) == "between slices 3 and 7 (z = 106 and 118 mm)"


def test_sagittal_slices_count_from_the_right():
    numbers = SliceNumbers.of(sitk.DICOMOrient(mask_on(1), "AIR"))
    assert numbers.name(np.array([-0.01, 0, 110])) == "slice 1 (x = 0 mm)"


def test_a_whole_mask_has_no_gap():
    assert SliceNumbers.of(mask_on(1)).widest_gap_in(mask_on(2, 3, 4)) is None


def test_uneven_slices_are_counted_and_not_the_planes_between_them():
    scan = mask_on(1)
    note_places(scan, np.array([0, 1, 2.5, 4.5, 6.5, 8.5]))
    assert SliceNumbers.of(scan).name(np.array([0, 0, 121])) == "slice 5 (z = 119.5 mm)"
