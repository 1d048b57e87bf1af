import pytest
from pydicom.charset import convert_encodings
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset

from agent.dicom.write.header import item
from agent.dicom.write.raw_elements import ItemPacker


@pytest.mark.parametrize("implicit", [True, False])
@pytest.mark.parametrize(
    ("characters", "name"),
    [("ISO_IR 100", "Rückenmark~"), ("ISO_IR 192", "Слюнная"), (["", "ISO 2022 IR 87"], "耳下腺")],
)
def test_items_are_packed_as_pydicom_writes_them(implicit, characters, name):
    code = item(CodeValue="123", CodeMeaning=name)
    measured = item(NumericValue="1.25", FloatingPointValue=1.25, ConceptCodeSequence=[code, code])
    dataset = item(
        TextValue=name,
        PersonName=f"{name}^A",
        UID="1.2.3",
        ReferencedSOPInstanceUID="1.2.34",
        ROIInterpreter="",
        SegmentNumber=3,
        RecommendedDisplayCIELabValue=[1, 2, 3],
        MeasuredValueSequence=[measured, item()],
        ContentSequence=[],
    )
    encodings, expected = convert_encodings(characters), DicomBytesIO()
    expected.is_little_endian, expected.is_implicit_VR = True, implicit
    write_dataset(expected, dataset, encodings)
    assert ItemPacker(implicit, encodings).items([dataset]) == [expected.getvalue()]
