"""Values that are parsed once are those that pydicom gives."""

from io import BytesIO

import pytest
from pydicom import Dataset, FileMetaDataset, uid

from agent.dicom.files import read
from agent.dicom.values import parts, values_in

ATTRIBUTES = {
    "ImageType": ["ORIGINAL", "PRIMARY", ""],
    "StudyDate": "20240229",
    "StudyTime": "",
    "SeriesDescription": "Hals, früh",
    "PatientName": "Müller^Änne",
    "SliceThickness": "2.50",
    "ImagePositionPatient": ["-1.5", "0", "3e1"],
    "InstanceNumber": 0,
    "SeriesInstanceUID": "1.2.3",
    "Rows": 258,
    "DiffusionBValue": 0.25,
    "PixelRepresentation": 1,
    "PixelPaddingValue": -2000,
}
SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)


def written(syntax=uid.ExplicitVRLittleEndian, **attributes):
    dataset, file = Dataset(), BytesIO()
    dataset.update({"SOPClassUID": uid.MRImageStorage, "SOPInstanceUID": "1.2", **attributes})
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("character_set", ["ISO_IR 100", "ISO_IR 192"])
def test_values_are_those_of_pydicom(syntax, character_set):
    content = written(syntax, SpecificCharacterSet=character_set, **ATTRIBUTES)
    keywords = [*ATTRIBUTES, "EchoTime", "NoSuchKeyword"]
    ours, theirs = read(content), read(content)
    found = [repr(values_in(ours, keyword)) for keyword in keywords]
    assert found == [repr(parts(theirs.get(keyword))) for keyword in keywords]


def test_the_same_bytes_are_read_by_each_file_s_own_character_set():
    latin = written(SpecificCharacterSet="ISO_IR 100", SeriesDescription="Äà")
    cyrillic = latin.replace(b"ISO_IR 100", b"ISO_IR 144")
    found = [values_in(read(each), "SeriesDescription") for each in (latin, cyrillic)]
    assert found == [["Äà"], ["Фр"]]


def test_a_change_reaches_its_own_dataset_alone():
    changed, other = (read(written(ImageType=["ORIGINAL", "PRIMARY"])) for _ in range(2))
    values_in(changed, "ImageType").clear()
    changed.ImageType[0] = "DERIVED"
    assert values_in(changed, "ImageType") == ["DERIVED", "PRIMARY"]
    assert values_in(other, "ImageType") == ["ORIGINAL", "PRIMARY"]
