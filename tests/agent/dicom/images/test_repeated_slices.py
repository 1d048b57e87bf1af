import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from agent.dicom.images.stacks import lay_out
from agent.dicom.images.volumes import load_volume
from agent.dicom.write.synthetic import new_study
from pipelines.imaging.geometry import upright
from tests.support.patients.scans import (
    enhanced,
    layout_of,
    series,
    toy_image,
    under_new_uids,
    values,
    with_commas,
)

STUDY = new_study("P") | {"SeriesInstanceUID": uid.generate_uid()}


def scanned(level, z, count, first=1, **tags):
    """A pass from z upwards in steps of 3 mm, whose pixels are all `level`."""
    slices = series(upright(np.full((count, 2, 2), level), (1, 1, 3), (0, 0, z)), STUDY, **tags)
    for number, dataset in enumerate(slices, first):
        dataset.InstanceNumber = number
    return slices


@pytest.mark.parametrize(
    ("second", "levels"),
    [
        ({"z": 0, "count": 4, "AcquisitionNumber": 2}, [1] * 4),
        ({"z": 0, "count": 4, "first": 5}, [1] * 4),
        ({"z": 0.5, "count": 4, "AcquisitionNumber": 2}, [1] * 4),
        ({"z": 1.5, "count": 4, "AcquisitionNumber": 2}, [1, 1, 1, 1, 2]),
        ({"z": -3, "count": 5, "AcquisitionNumber": 2}, [2] * 5),
        ({"z": 6, "count": 4, "AcquisitionNumber": 2}, [1, 1, 1, 1, 2, 2]),
        ({"z": 9, "count": 3, "first": 5}, [1, 1, 1, 1, 2, 2]),
        ({"z": 7, "count": 4, "AcquisitionNumber": 2}, [1, 1, 1, 1, 2, 2]),
    ],
)
def test_the_fullest_or_first_pass_is_used_and_others_extend_it(tmp_path, second, levels):
    slices = scanned(1, 0, 4, AcquisitionNumber=1) + scanned(2, **{"AcquisitionNumber": 1} | second)
    for order in (1, -1):
        stack = layout_of(slices[::order], tmp_path).only_stack()
        planes = stack.lattice.own_planes if stack.lattice else slice(None)
        assert values(volume := load_volume(stack))[planes, 0, 0].tolist() == levels
        assert lay_out(stack.headers).only_stack().grid().GetSize() == volume.GetSize()


def outcome_of(slices, folder, rng):
    """Under UIDs, and in an order, that `rng` chooses."""
    for dataset, number in zip(slices, rng.permutation(len(slices)), strict=True):
        dataset.SOPInstanceUID = f"1.2.{number}"
    layout = layout_of([slices[index] for index in rng.permutation(len(slices))], folder)
    return layout.problem or values(load_volume(layout.only_stack()))[:, 0, 0].tolist()


@pytest.mark.parametrize("numbered_afresh", [False, True])
@pytest.mark.parametrize("spans", [((0, 3), (1, 5)), ((2, 4), (0, 6)), ((0, 6), (1, 4))])
def test_passes_that_share_identical_slices_leave_no_gap(tmp_path, spans, numbered_afresh):
    slices = [
        scanned(at, 3 * at, 1, 1 + at - start * numbered_afresh, AcquisitionNumber=number)[0]
        for number, (start, stop) in enumerate(spans, 1)
        for at in range(start, stop)
    ]
    rng, whole = np.random.default_rng(0), list(range(np.max(spans)))
    assert [outcome_of(slices, tmp_path, rng) for _ in range(4)] == [whole] * 4


def test_the_order_of_arrival_breaks_no_tie(tmp_path):
    rng, timed = np.random.default_rng(0), {"NumberOfTemporalPositions": 2}
    alike = scanned(1, 0, 3, **timed) + scanned(2, 0, 3, **timed)
    assert all("2 images lie at" in outcome_of(alike, tmp_path, rng) for _ in range(3))
    unlike = scanned(1, 0, 3) + scanned(2, 0, 3, PixelSpacing=[2, 2])
    assert [outcome_of(unlike, tmp_path, rng) for _ in range(6)] == [[1, 1, 1]] * 6


def test_two_gaps_side_by_side_are_gaps_although_the_slices_were_numbered_afresh(tmp_path):
    slices = [*scanned(1, 0, 6), *scanned(1, 30, 1, first=7), *scanned(1, 45, 6, first=8)]
    assert "8 slices are missing" in layout_of(slices, tmp_path).problem


def test_the_choice_of_a_phase_is_a_finding(site):
    first = series(AcquisitionNumber=1)
    site.take([*(under_new_uids(each, AcquisitionNumber=2) for each in first), *first])
    assert site.states() == ["sending"]
    assert "2 phases" in str(site.jobs())
    contour = site.result().ROIContourSequence[0].ContourSequence[0]
    assert contour.ContourImageSequence[0].ReferencedSOPInstanceUID == first[2].SOPInstanceUID


@settings(max_examples=20)
@given(seed=st.integers(0, 9999))
def test_one_scan_stored_in_equivalent_ways_gives_the_same_voxels(tmp_path_factory, seed):
    rng, image = np.random.default_rng(seed), toy_image()[20:25, 4:8, :5]
    slope, intercept = rng.choice([1, 0.5, -2]), rng.choice([0, -1024, 100])
    stored = sitk.DICOMOrient(
        (image - float(intercept)) / float(slope), rng.choice(["LPS", "RPI", "ALS", "PIR"])
    )
    slices = series(stored, RescaleSlope=float(slope), RescaleIntercept=float(intercept))
    match rng.integers(5):
        case 0:
            slices = [enhanced(slices)]
        case 1:
            slices += [under_new_uids(slices[1], InstanceNumber=99, ContentTime="1200")]
        case 2:
            slices += [*map(under_new_uids, slices)]
        case 3:
            slices = slices[:3] + [under_new_uids(s, AcquisitionNumber=2) for s in slices[1:]]
    if rng.random() < 0.5:
        slices = [*map(with_commas, slices)]
    shuffled = [slices[index] for index in rng.permutation(len(slices))]
    stack = layout_of(shuffled, tmp_path_factory.mktemp("case")).only_stack()
    found = sitk.DICOMOrient(load_volume(stack))
    assert np.array_equal(values(found), values(image))
    assert found.GetOrigin() + found.GetSpacing() == image.GetOrigin() + image.GetSpacing()
