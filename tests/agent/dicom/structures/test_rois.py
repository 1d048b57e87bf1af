"""One structure set stored in many ways, drawn with gaps, and damaged."""

import copy
import random

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_sequence

from agent.dicom.structures.baseline_glands import glands_on
from agent.dicom.structures.rois import points_of
from agent.dicom.structures.structure_set import StructureSet
from agent.dicom.write.header import item
from agent.tools.scoring import own_grid
from pipelines.imaging.geometry import upright, volume_cm3
from tests.support.fuzz import fuzz
from tests.support.patients.scans import drawn_by_points, encoded, layout_of, save, series, values

Z, Y, X = np.indices((21, 30, 34))
GLAND = ((Z - 10) / 8.5) ** 2 + ((Y - 14 - (Z - 10) / 4) / 10) ** 2 + ((X - 17) / 12) ** 2 < 1
HOLLOW = (((Y - 14) ** 2 + (X - 19) ** 2 > 5) | (abs(Z - 10) > 2)) & GLAND


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    image = upright(GLAND.astype(np.float32), (1.1, 0.9, 3), (-20.03, -30.01, 100.02))
    return layout_of(series(image, modality="MR"), tmp_path_factory.mktemp("scan"))


def theirs(mask, layout, folder, name="Parotid_L", keyholes=False):
    """An RTSTRUCT and a SEG from other software."""
    files = encoded({name: mask}, layout.only_stack(), folder, keyholes)
    datasets = [dcmread(files[kind]) for kind in ("RTSTRUCT", "SEG")]
    for dataset in datasets:
        dataset.Manufacturer = "A TPS"
    return datasets


def read(dataset, layout, folder):
    (roi,) = StructureSet.open(*save([dataset], folder)).only(lambda roi: not roi.is_empty).rois
    return values(roi.rasterise(layout.only_stack().grid()).mask) > 0


def on(mask, slices):
    return mask & np.isin(Z, list(slices))


@pytest.mark.parametrize("slices", [range(0, 21, 2), range(2, 21, 3), [2, 3, 6, 8, 9, 13, 15, 18]])
def test_skipped_slices_are_interpolated_alike_in_both_formats(layout, tmp_path, slices):
    rtstruct, seg = theirs(on(GLAND, slices), layout, tmp_path)
    mask = read(rtstruct, layout, tmp_path)
    assert 2 * (mask & GLAND).sum() / (mask.sum() + GLAND.sum()) > 0.95
    assert np.array_equal(read(seg, layout, tmp_path), mask)
    del seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SpacingBetweenSlices
    assert np.array_equal(read(seg, layout, tmp_path), mask)


def test_two_parts_are_not_bridged_and_the_nodes_own_output_never_is(layout, tmp_path):
    def comes_back(mask, name):
        found = read(theirs(mask, layout, tmp_path, name)[0], layout, tmp_path)
        return np.array_equal(found, mask)

    assert comes_back(on(GLAND, {*range(21)} - {9, 10, 11, 12}), "Parotid_L")
    assert comes_back(GLAND & (Z != 10), "GTVn")
    assert not comes_back(GLAND & (Z != 10), "Parotid_L")
    assert comes_back(on(GLAND & (X < 12), [6, 10]) | on(GLAND & (X > 22), [8, 12]), "GTVn")
    sparse, stack = on(GLAND, range(0, 21, 2)), layout.only_stack()
    files = encoded({"Parotid_L": sparse}, stack, tmp_path)
    for kind in ("RTSTRUCT", "SEG"):
        mask = StructureSet.open(files[kind]).rois[0].rasterise(stack.grid()).mask
        assert np.array_equal(values(mask), sparse)


def test_skipped_planes_that_are_not_the_slices_are_interpolated_too(tmp_path):
    ring = [(5, 5), (15, 5), (15, 15), (5, 15)]
    planes = [("CLOSED_PLANAR", [(x, *p) for p in ring]) for x in (4, 6, 8, 14, 16, 21, 23)]
    (roi,) = drawn_by_points(tmp_path, planes, "Parotid_L").rois
    grid = upright(np.zeros((40, 40, 60), bool), (0.5, 0.5, 0.5), (0.2, 0.2, 0.2))
    assert volume_cm3(roi.rasterise(grid).mask) == pytest.approx(2.1, rel=0.05)


def as_unknown(dataset, keyword):
    """Padded past the 64 KiB up to which pydicom would parse it."""
    dataset[keyword][0].EncapsulatedDocument = bytes(2**16)
    buffer = DicomBytesIO()
    buffer.is_little_endian = buffer.is_implicit_VR = True
    write_sequence(buffer, dataset[keyword], ["latin_1"])
    tag, value = dataset[keyword].tag, buffer.getvalue()
    dataset._dict[tag] = RawDataElement(tag, "UN", len(value), value, 0, False, True)


def restated(contour, rng):
    points = np.roll(points_of(contour)[:: rng.choice((1, -1))], rng.randrange(9), 0)
    if rng.random() < 0.3:
        points = np.insert(points, 1, points[:2].mean(0), 0)
    if rng.random() < 0.3:
        points = np.concatenate([points, points[:1]])
    form = rng.choice((".4f", ".2f", ".1f", ".5e"))
    kinds = "CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "INTERPOLATED", ""
    twin = item(ContourData=[format(value, form) for value in points.ravel()])
    twin.add_new("ContourGeometricType", "CS", rng.choice(kinds))
    if rng.random() < 0.5:
        twin.ContourImageSequence = copy.deepcopy(contour.ContourImageSequence)
    return twin


@pytest.mark.parametrize("seed", range(6))
def test_equivalent_structure_sets_give_the_same_voxels(layout, tmp_path, seed):
    rng = random.Random(seed)
    rtstruct = theirs(HOLLOW, layout, tmp_path, keyholes=seed % 2)[0]
    drawn = rtstruct.ROIContourSequence[0].ContourSequence
    drawn = [restated(each, rng) for each in drawn for _ in range(rng.choice((1, 1, 2, 3)))]
    rng.shuffle(drawn)
    cut, number = rng.randrange(len(drawn)), rng.randrange(2, 99)
    rtstruct.ROIContourSequence = [
        item(ReferencedROINumber=number, ContourSequence=part)
        for part in (drawn[cut:], drawn[:cut])
    ]
    rtstruct.StructureSetROISequence[0].ROINumber = number
    rtstruct.StructureSetROISequence.insert(rng.randrange(2), item(ROINumber=1, ROIName="Empty"))
    if seed % 3:
        rtstruct.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        rtstruct = dcmread(*save([rtstruct], tmp_path))
        holder = rtstruct if seed % 3 == 1 else rtstruct.ROIContourSequence[0]
        as_unknown(holder, "ROIContourSequence" if seed % 3 == 1 else "ContourSequence")
    assert np.array_equal(read(rtstruct, layout, tmp_path), HOLLOW)


@pytest.mark.parametrize("kind", [0, 1], ids=["RTSTRUCT", "SEG"])
def test_a_damaged_set_is_read_or_refused(layout, tmp_path, kind):
    def reader(paths):
        drawing = StructureSet.open(paths[0])
        drawing.scans_among([layout.only_stack().headers] * 2)
        for roi in drawing.only(lambda roi: not roi.is_empty).rois:
            roi.rasterise(layout.only_stack().grid())
            roi.rasterise(own_grid([roi]))
        glands, _ = glands_on(drawing, layout)
        return [*glands.doubts(), *glands.notes, glands.digest, drawing.names_a_ct]

    dataset = theirs(on(HOLLOW, [6, 8, 10]), layout, tmp_path)[kind]
    assert fuzz(reader, [dataset], tmp_path / "fuzz", range(12)) == {}
