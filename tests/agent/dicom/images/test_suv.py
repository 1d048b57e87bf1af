import numpy as np
import pytest
from pydicom import dcmread, uid

from agent.demo.psma import pet_slices
from agent.dicom.images.volumes import load_volume
from agent.dicom.write.synthetic import new_study
from pipelines.contract import InputError
from pipelines.imaging.geometry import upright
from tests.support import DATA, real_data
from tests.support.patients.scans import layout_of, values

REFERENCES = [path.name for path in sorted(DATA.glob("suv-reference/DRO/DRO_?_?"))] or ["absent"]


def suv_of(slices, folder):
    return values(load_volume(layout_of(slices, folder).only_stack()))


def pet(**changes):
    """SUVbw 2 throughout. A change to None removes the attribute."""
    slices = pet_slices(upright(np.full((3, 4, 4), 2.0), (4, 4, 4), (0, 0, 0)), **new_study("P"))
    for dataset in slices:
        for keyword, value in changes.items():
            injection = dataset.RadiopharmaceuticalInformationSequence[0]
            owner = injection if keyword.startswith("Radio") else dataset
            owner.pop(keyword, None) if value is None else setattr(owner, keyword, value)
    return slices


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("name", REFERENCES)
def test_every_reference_encoding_gives_the_same_suv(tmp_path, name, syntax):
    slices = [dcmread(path) for path in (real_data(f"suv-reference/DRO/{name}") / "PT").iterdir()]
    for dataset in slices:
        dataset.file_meta.TransferSyntaxUID = syntax
    suv = suv_of(slices, tmp_path)
    found = np.percentile(suv[suv > 0], [0, 50, 100])
    assert found == pytest.approx([0.2, 1, 4], abs=0.025)


@pytest.mark.parametrize(
    "changes",
    [
        {"PatientWeight": 80_000},
        {"RadionuclideTotalDose": 320},
        {"SeriesTime": "111111"},
        {"SeriesTime": "140000"},
        {"SeriesTime": "060000"},
        {"AcquisitionTime": "091200"},
        {"AcquisitionTime": None},
        {
            "SeriesTime": "002000",
            "AcquisitionTime": "002000",
            "StudyTime": "235000",
            "RadiopharmaceuticalStartTime": "232000",
        },
    ],
    ids=str,
)
def test_a_header_as_sites_really_write_it_gives_the_same_suv(tmp_path, changes):
    assert suv_of(pet(**changes), tmp_path) == pytest.approx(2, abs=0.002)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"PatientWeight": None}, "no PatientWeight"),
        ({"PatientWeight": 0}, "no PatientWeight"),
        ({"PatientWeight": 800}, "PatientWeight of 800"),
        ({"RadionuclideTotalDose": None}, "no RadionuclideTotalDose"),
        ({"RadionuclideHalfLife": None}, "no RadionuclideHalfLife"),
        ({"RadiopharmaceuticalStartTime": None}, "RadiopharmaceuticalStartTime"),
        ({"RadiopharmaceuticalStartTime": "100000"}, "23.0 h apart"),
        ({"RadiopharmaceuticalStartDateTime": "19990101080000"}, "h apart"),
        ({"RadionuclideHalfLife": 282_276}, "days before"),
        ({"SeriesTime": None, "AcquisitionTime": None}, "no AcquisitionTime"),
        ({"CorrectedImage": "DECY"}, "attenuation-corrected"),
        ({"DecayCorrection": None}, "DecayCorrection"),
        ({"DecayCorrection": "NONE"}, "no ActualFrameDuration"),
        ({"Units": "PROPCNTS"}, "PROPCNTS"),
        ({"Units": "CNTS"}, "Philips"),
        ({"Units": "GML", "SUVType": "LBM"}, "no PatientSize"),
        ({"Units": "GML", "SUVType": "LBM", "PatientSize": 1.7, "PatientSex": ""}, "PatientSex"),
    ],
)
def test_what_is_missing_is_named_and_never_assumed(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        suv_of(pet(**changes), tmp_path)
