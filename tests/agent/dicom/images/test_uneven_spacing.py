import numpy as np
import pytest
from pydicom import dcmread

from agent.dicom.images.volumes import load_volume, onto
from agent.dicom.structures.structure_set import StructureSet
from pipelines.imaging.geometry import volume_cm3
from tests.support import validation_errors
from tests.support.patients.scans import (
    encoded,
    enhanced,
    item,
    layout_of,
    toy_image,
    unevenly,
    values,
)

AREA_MM2 = 8 * 6 * 3  # of the toy's left gland, on slices 2 to 7


@pytest.mark.parametrize(
    ("thin", "thick", "tags"),
    [(3, 6, {"InstanceNumber": 1}), (2, 3, {"SliceThickness": ""}), (5, 3, {}), (1.25, 3, {})],
)
def test_each_slice_counts_to_halfway_to_its_neighbours(tmp_path, thin, thick, tags):
    stack = layout_of(unevenly((thin,) * 5 + (thick,) * 6, **tags), tmp_path).only_stack()
    mask = onto(load_volume(stack) == 700, stack.grid())
    assert np.array_equal(values(mask)[stack.lattice.own_planes], values(toy_image()) == 700)
    assert volume_cm3(mask) == pytest.approx(AREA_MM2 * (3.5 * thin + 2.5 * thick) / 1000, rel=0.01)


def test_uneven_slices_may_also_be_tilted(tmp_path):
    slices = unevenly((3,) * 6 + (6,) * 5)
    for dataset in slices:
        dataset.ImagePositionPatient[1] = (dataset.ImagePositionPatient[2] - 100) / 4
    stack = layout_of(slices, tmp_path).only_stack()
    mask = onto(abs(load_volume(stack) - 700) < 200, stack.grid())
    found, drawn = values(mask)[stack.lattice.own_planes] > 0, values(toy_image()) == 700
    assert (found & drawn).sum() > 0.85 * drawn.sum()
    assert np.flatnonzero((found & drawn).any((1, 2))).tolist() == [2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("multi_frame", [False, True])
def test_results_lie_on_the_real_slices_and_read_back_exactly(tmp_path, multi_frame):
    slices = unevenly()
    sources = [enhanced(slices)] if multi_frame else slices
    for groups, each in zip(
        sources[0].get("PerFrameFunctionalGroupsSequence", []), slices[::-1], strict=False
    ):
        groups.PixelMeasuresSequence = [item(SliceThickness=each.SliceThickness)]
    stack = layout_of(sources, tmp_path / "in").only_stack()
    grid = stack.grid()
    mask = onto(load_volume(stack) == 700, grid)
    files = encoded({"Parotid_L": values(mask)}, stack, tmp_path / "out")
    rtstruct, seg = dcmread(files["RTSTRUCT"]), dcmread(files["SEG"])
    contours = rtstruct.ROIContourSequence[0].ContourSequence
    assert [each.ContourData[2] for each in contours] == [106, 109, 112, 115, 121, 127]
    named = [each.ContourImageSequence[0].ReferencedSOPInstanceUID for each in contours]
    assert named == [each.SOPInstanceUID for each in (sources * 6 if multi_frame else slices[2:8])]
    thick = [
        g.PixelMeasuresSequence[0].SliceThickness for g in seg.PerFrameFunctionalGroupsSequence
    ]
    assert sorted(thick) == [3, 3, 3, 4.5, 6, 6]
    assert rtstruct.StructureSetROISequence[0].ROIVolume == AREA_MM2 * sum(thick) / 1000
    assert multi_frame or not [error for f in files.values() for error in validation_errors(f)]
    for kind in ("RTSTRUCT", "SEG"):
        (roi,) = StructureSet.open(files[kind]).rois
        assert np.array_equal(values(roi.rasterise(grid).mask), values(mask))


def test_another_edition_has_the_stored_contours(site, tps):
    site.configure(more='structures.Parotid_L.name = "Left"')
    site.take(unevenly((3,) * 5 + (5,) * 6))
    site.deliver()
    plain, sent = site.result(), next(each for each in tps.received if each.Modality == "RTSTRUCT")
    assert "Left" in [roi.ROIName for roi in sent.StructureSetROISequence]
    assert sent.ROIContourSequence == plain.ROIContourSequence
    for ours, theirs in zip(
        plain.StructureSetROISequence, sent.StructureSetROISequence, strict=True
    ):
        assert ours.ROIVolume == theirs.ROIVolume
