import highdicom
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import dcmread, uid
from scipy.spatial.transform import Rotation

from agent.dicom.files import read_header
from agent.dicom.images.stacks import lay_out
from agent.dicom.structures.structure_set import StructureSet
from agent.dicom.write.encode import encode
from agent.dicom.write.header import Origin, item
from agent.dicom.write.synthetic import new_study
from pipelines.contract import InputError
from pipelines.imaging.geometry import upright
from tests.support import validation_errors
from tests.support.patients.scans import (
    encoded,
    enhanced,
    layout_of,
    regions_of,
    save,
    series,
    toy_image,
    values,
)


def glands():
    array = values(toy_image())
    return {"Parotid_L": array == 700, "Parotid_R": array == 800}


def write(folder, datasets, masks=None, keyholes=False):
    stack = layout_of(datasets, folder / "in").only_stack()
    return stack, encoded(masks or glands(), stack, folder / "out", keyholes)


@settings(max_examples=12)
@given(seed=st.integers(0, 999), keyholes=st.booleans(), multi_frame=st.booleans())
def test_any_mask_on_any_grid_comes_back_exactly(tmp_path_factory, seed, keyholes, multi_frame):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(3, 12, 3))
    image = upright(np.zeros(shape), rng.uniform(0.3, 4, 3), rng.uniform(-900, 900, 3))
    image.SetDirection(Rotation.random(rng=rng).as_matrix().ravel())
    masks = {"dense": rng.random(shape) < 0.8, "sparse": rng.random(shape) < 0.3}
    slices = [enhanced(series(image))] if multi_frame else series(image)
    stack, files = write(tmp_path_factory.mktemp("case"), slices, masks, keyholes)
    for modality in ("RTSTRUCT", "SEG"):
        rois = StructureSet.open(files[modality]).rois
        assert [roi.name for roi in rois] == list(masks)
        for roi in rois:
            assert np.array_equal(values(roi.rasterise(stack.grid()).mask), masks[roi.name])


@pytest.mark.parametrize("multi_frame", [False, True])
def test_highdicom_reads_frames_that_begin_within_a_byte(tmp_path, multi_frame):
    image, rng = toy_image()[:7, :5, :6], np.random.default_rng(0)
    masks = {"a": rng.random((6, 5, 7)) < 0.5, "b": np.zeros((6, 5, 7), bool)}
    masks["b"][2:4, 1:4, 2:5] = True
    masks["a"][2:4, 2, 3] = True
    slices = [enhanced(series(image))] if multi_frame else series(image)
    seg = highdicom.seg.segread(write(tmp_path, slices, masks)[1]["SEG"])
    volume = seg.get_volume()
    assert np.array_equal(volume.array[::-1], np.stack([*masks.values()], -1))
    assert volume.spacing == (3, 2, 1.5)
    assert seg.SegmentsOverlap == "YES"
    assert seg.NumberOfFrames == 8
    source = seg.PerFrameFunctionalGroupsSequence[-1].DerivationImageSequence[0]
    assert source.DerivationCodeSequence[0].CodeValue == "113076"
    (link,) = source.SourceImageSequence
    assert (link.ReferencedSOPInstanceUID, link.get("ReferencedFrameNumber")) == (
        (slices[0].SOPInstanceUID, 4) if multi_frame else (slices[2].SOPInstanceUID, None)
    )


def test_a_voxel_is_outlined_at_the_millimetres_that_the_standard_gives(tmp_path):
    # Prone and feet first: a row runs to +x in steps of 1.5, a column to -y in steps of 2.
    image = toy_image()
    image.SetDirection((1, 0, 0, 0, -1, 0, 0, 0, -1))
    dot = np.zeros((12, 24, 32), bool)
    dot[2, 5, 10] = True  # x = -20 + 10 * 1.5, y = -30 - 5 * 2, z = 100 - 2 * 3
    slices = series(image)
    _, files = write(tmp_path, slices, {"dot": dot})
    (contour,) = dcmread(files["RTSTRUCT"]).ROIContourSequence[0].ContourSequence
    points = np.array(sorted(np.reshape(contour.ContourData, (-1, 3)).tolist()))
    across, down = np.array([1.5, 2]) / np.sqrt(2)  # a diamond of the pixel's area
    offsets = np.array([(-across, 0, 0), (0, -down, 0), (0, down, 0), (across, 0, 0)])
    assert points - (-5, -40, 94) == pytest.approx(offsets, abs=0.01)
    assert contour.ContourImageSequence[0].ReferencedSOPInstanceUID == slices[2].SOPInstanceUID
    volume = highdicom.seg.segread(files["SEG"]).get_volume(combine_segments=True)
    assert volume.map_indices_to_reference(np.argwhere(volume.array)).tolist() == [[-5, -40, 94]]


def stripped():
    slices = series(PatientSex="U", PatientBirthDate="1960")
    for dataset in slices:
        del dataset.SliceThickness, dataset.StudyTime, dataset.PatientName
    return slices


def tilted():
    slices = series()
    for number, dataset in enumerate(slices):
        dataset.ImagePositionPatient[1] += number
    return slices


SOURCES = {
    "classic": series,
    "stripped": stripped,
    "tilted": tilted,
    "enhanced": lambda: [enhanced(series(modality="MR"))],
}


@pytest.mark.parametrize("source", SOURCES)
def test_an_independent_validator_finds_no_error(tmp_path, source):
    stack, files = write(tmp_path, SOURCES[source]())
    assert [validation_errors(path) for path in files.values()] == [[], [], []]
    for kind in ("RTSTRUCT", "SEG"):
        mask = StructureSet.open(files[kind]).rois[0].rasterise(stack.grid()).mask
        assert np.array_equal(values(mask), glands()["Parotid_L"])


def test_results_refer_to_their_source_and_say_how_they_were_made(tmp_path):
    slices = series()
    results = {kind: dcmread(path) for kind, path in write(tmp_path, slices)[1].items()}
    rtstruct, source = results["RTSTRUCT"], slices[0]
    (frame,) = rtstruct.ReferencedFrameOfReferenceSequence
    (listed,) = frame.RTReferencedStudySequence[0].RTReferencedSeriesSequence
    images = [image.ReferencedSOPInstanceUID for image in listed.ContourImageSequence]
    rois = rtstruct.StructureSetROISequence
    frames = {roi.ReferencedFrameOfReferenceUID for roi in rois}
    assert frames | {rtstruct.FrameOfReferenceUID, frame.FrameOfReferenceUID} == {
        source.FrameOfReferenceUID
    }
    assert images == [each.SOPInstanceUID for each in slices]
    assert {each.StudyInstanceUID for each in results.values()} == {source.StudyInstanceUID}
    assert len({each.SeriesInstanceUID for each in (source, *results.values())}) == 4
    assert rtstruct.ApprovalStatus == "UNAPPROVED"
    assert rois[0].ROIGenerationAlgorithm == "AUTOMATIC"
    assert rois[0].ROIDescription == "contourd toy 7, m 1"
    assert results["SR"].VerificationFlag == "UNVERIFIED"


def test_contours_on_an_enhanced_object_name_their_frame(tmp_path):
    _, files = write(tmp_path, [enhanced(series())])
    contours = dcmread(files["RTSTRUCT"]).ROIContourSequence[0].ContourSequence
    numbers = [each.ContourImageSequence[0].ReferencedFrameNumber for each in contours]
    assert numbers == [10, 9, 8, 7, 6, 5]


def test_the_report_gives_each_segment_its_volume_and_side(tmp_path):
    report = highdicom.sr.srread(write(tmp_path, series())[1]["SR"])
    found = [
        (group.finding_sites[0].laterality.meaning, group.get_measurements()[0].value)
        for group in report.content.get_volumetric_roi_measurement_groups()
    ]
    assert found == [("Left", 2.592), ("Right", 2.43)]


def test_values_keep_within_their_length_limits(tmp_path):
    image = toy_image()
    image.SetOrigin((-1234.56789012, -987.654321, -1999.123456789))
    stack = layout_of(series(image), tmp_path).only_stack()
    origin = Origin("p" * 80, "1", ["m" * 60], revision=1234)
    for kind, content in encode(regions_of(glands(), stack), stack, origin).items():
        (tmp_path / kind).write_bytes(content)
        assert validation_errors(tmp_path / kind) == []


def test_a_contour_too_long_for_explicit_vr_survives(tmp_path):
    comb = np.zeros((3, 40, 1200), bool)
    comb[1, 2:30, ::2] = comb[1, 30] = True
    slices = series(sitk.GetImageFromArray(comb.astype("f4")))
    stack, files = write(tmp_path, slices, {"comb": comb})
    rtstruct = dcmread(files["RTSTRUCT"])
    assert rtstruct.file_meta.TransferSyntaxUID == uid.ImplicitVRLittleEndian
    assert rtstruct.ROIContourSequence[0].ContourSequence[0].NumberOfContourPoints > 2500
    mask = StructureSet.open(files["RTSTRUCT"]).rois[0].rasterise(stack.grid()).mask
    assert np.array_equal(values(mask), comb)


@pytest.mark.parametrize(
    ("characters", "name"),
    [
        ("ISO_IR 100", "Müller^Jörg"),
        ("ISO_IR 192", "Wang^XiaoDong=王^小東"),
        ("ISO_IR 144", "Иванов^Иван"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"),
        ("GB18030", "王^小东"),
    ],
)
def test_a_name_keeps_its_character_set(tmp_path, characters, name):
    study = new_study("P", SpecificCharacterSet=characters, PatientName=name)
    for path in write(tmp_path, series(study=study))[1].values():
        written = dcmread(path)
        assert written.SpecificCharacterSet == characters
        assert written.PatientName == name


@pytest.mark.parametrize(
    ("characters", "name"),
    [
        ("ISO_IR 192", "Prüfung^Bär".encode("latin-1")),
        ("", "Prüfung^Bär".encode()),
        ("ISO_IR 13", "ﾔﾏﾀﾞ^ﾀﾛｳ A".encode("shift_jis")),
        (["ISO 2022 IR 13", "ISO 2022 IR 87"], b"\xd4\xcf\xc0\xde^\xc0\xdb\xb3=\x1b$B;3ED\x1b(J"),
        (["", "ISO 2022 IR 87"], b"Miyamoto=\x1b$B5\\K\\\x1b(B^\x1b$B-!\x1b(B"),
        ("", "山田^十郎".encode("shift_jis")),
        ("ISO_IR 100", b"One^Two^Three^Four^Five^Six"),
    ],
)
def test_inherited_text_keeps_its_very_bytes(tmp_path, characters, name):
    name += b" " * (len(name) % 2)
    keywords = "PatientName", "PatientID", "StudyDescription", "ReferringPhysicianName"
    blanks = dict.fromkeys(keywords, "Q" * len(name))
    slices = series(SpecificCharacterSet=characters, **blanks)
    for path in (paths := save(slices, tmp_path)):
        path.write_bytes(path.read_bytes().replace(b"Q" * len(name), name))
    stack = lay_out([*map(read_header, paths)]).only_stack()
    for path in encoded(glands(), stack, tmp_path).values():
        written = dcmread(path)
        assert [written.get_item(keyword).value for keyword in keywords] == [name] * 4
        assert written.get("SpecificCharacterSet", "") == characters


def test_hollow_references_and_codes_are_not_inherited(tmp_path):
    whole = item(ReferencedSOPClassUID="1.2.840.10008.3.1.2.3.1", ReferencedSOPInstanceUID="1.2")
    hollow = item(ReferencedSOPClassUID="", ReferencedSOPInstanceUID="1.3")
    slices = series(
        ReferencedStudySequence=[hollow, whole],
        ReferencedPatientSequence=[item()],
        ProcedureCodeSequence=[item(CodeValue="", CodingSchemeDesignator="", CodeMeaning="Neck")],
    )
    for path in write(tmp_path, slices)[1].values():
        assert validation_errors(path) == []
        assert dcmread(path).ReferencedStudySequence == [whole]


def test_a_name_that_would_change_on_the_way_stops_the_result(tmp_path):
    stack = layout_of(series(SpecificCharacterSet="ISO_IR 100"), tmp_path).only_stack()
    stack.headers[0].dataset.PatientName = "山田^太郎"
    with pytest.raises(InputError, match="PatientName cannot be written"):
        encoded(glands(), stack, tmp_path)
