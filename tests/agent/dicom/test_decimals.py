import numpy as np
import pytest
from pydicom import dcmread

from agent.demo.psma import pet_slices
from agent.dicom.compare import Pixels, compare_pixels, have_same_content
from agent.dicom.files import read, read_header
from agent.dicom.images.volumes import load_volume
from agent.dicom.write.synthetic import new_study
from agent.inputs.facts import derive_facts, facts_of
from pipelines.contract import InputError
from tests.support import validation_errors
from tests.support.fuzz import set_bytes
from tests.support.patients.scans import (
    as_bytes,
    encoded,
    layout_of,
    save,
    series,
    toy_image,
    values,
    with_commas,
)

SMALL = toy_image()[:, :, 2:5]


def layout_with(folder, keyword, written, modality="CT"):
    tags = {keyword: 1, "RepetitionTime": 4, "PixelSpacing": [1, 1]}
    slices = [read(as_bytes(each)) for each in series(SMALL, None, modality, **tags)]
    for dataset in slices:
        set_bytes(dataset, keyword, written)
    return layout_of(slices, folder)


@pytest.mark.parametrize(
    ("written", "meant"), [(b"-1024,0", -1024), (b"-0,500", -0.5), (b"1,5e1", 15)]
)
def test_a_comma_that_can_only_mark_decimals_does(tmp_path, written, meant):
    volume = load_volume(layout_with(tmp_path, "RescaleIntercept", written).only_stack())
    assert np.array_equal(values(volume), values(SMALL) + meant)


@pytest.mark.parametrize(
    ("keyword", "written", "modality"),
    [
        ("RescaleIntercept", b"-1,024", "CT"),
        ("RescaleIntercept", b"", "CT"),
        ("RescaleSlope", b"0", "CT"),
        ("RescaleSlope", b"0", "MR"),
        ("RescaleSlope", b"one", "MR"),
        ("PixelSpacing", b"1,5", "CT"),
        ("ImagePositionPatient", b"1\\nan\\3", "CT"),
        ("FlipAngle", b"20 deg", "MR"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, keyword, written, modality):
    layout = layout_with(tmp_path, keyword, written, modality)
    with pytest.raises(InputError, match=keyword):
        facts_of(layout.only_stack()), load_volume(layout.only_stack())


def test_a_fact_names_the_attribute_that_it_cannot_read(tmp_path):
    facts = derive_facts(layout_with(tmp_path, "EchoTime", b"1.2.3", "MR"))
    assert facts["weighting"] == "unknown, as EchoTime cannot be read"


def test_a_pet_with_commas_has_the_same_suv(tmp_path):
    slices = pet_slices(SMALL / 100, **new_study("P"))
    plain, odd = (
        values(load_volume(layout_of(each, tmp_path).only_stack()))
        for each in (slices, [*map(with_commas, slices)])
    )
    assert np.allclose(plain, odd, rtol=1e-3)


def test_a_copy_with_commas_is_the_same_image(tmp_path):
    one = series(SMALL, RescaleIntercept=-1024)[0]
    earlier = read_header(*save([one], tmp_path / "a"))
    later = read_header(*save([with_commas(one)], tmp_path / "b"))
    assert have_same_content(earlier.dataset, later.dataset)
    assert compare_pixels(earlier, later) is Pixels.SAME


def test_results_on_images_with_commas_are_valid(tmp_path):
    stack = layout_of(
        [*map(with_commas, series(SMALL, PatientWeight=70.5))], tmp_path / "in"
    ).only_stack()
    files = encoded({"Parotid_L": values(SMALL) == 700}, stack, tmp_path / "out")
    assert [error for path in files.values() for error in validation_errors(path)] == []
    assert dcmread(files["RTSTRUCT"]).StructureSetROISequence[0].ROIVolume == 1.296
