"""Small DICOM series and structure sets with known content."""

import copy
from io import BytesIO

import numpy as np
import SimpleITK as sitk
import toy
from pydicom import FileMetaDataset, uid

from agent.dicom.files import read, read_header
from agent.dicom.images.stacks import lay_out
from agent.dicom.structures.structure_set import StructureSet
from agent.dicom.values import parts
from agent.dicom.write.encode import encode
from agent.dicom.write.header import Origin, Region, item
from agent.dicom.write.synthetic import new_study, slices_of
from pipelines.imaging.geometry import on_grid, upright


def toy_image(order=0, cut=False, empty=False, slices=12):
    """Three boxes that the toy pipeline takes for glands and a brainstem."""
    array = np.zeros((slices, 24, 32), np.float32)
    if not empty:
        array[0 if cut else 2 : 8, 6:14, 22:28] = toy.LEFT
        array[3:8, 6:15, 3:9] = toy.RIGHT
        array[2:9, 16:21, 13:18] = toy.STEM
    array[0, 0, 0] = order
    return upright(array, (1.5, 2, 3), (-20, -30, 100))


def series(image=None, study=None, modality="CT", **attributes):
    study = study or new_study("P1")
    return slices_of(toy_image() if image is None else image, modality, **study | attributes)


def as_bytes(dataset):
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def save(datasets, folder):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{dataset.SOPInstanceUID}.dcm" for dataset in datasets]
    for dataset, path in zip(datasets, paths, strict=True):
        path.write_bytes(as_bytes(dataset))
    return paths


def layout_of(datasets, folder):
    return lay_out([read_header(path) for path in save(datasets, folder)])


def under_new_uids(dataset, **changes):
    twin = copy.deepcopy(dataset)
    twin.update({"SOPInstanceUID": uid.generate_uid(), **changes})
    twin.file_meta.MediaStorageSOPInstanceUID = twin.SOPInstanceUID
    return twin


def unevenly(steps=(3,) * 5 + (6,) * 6, **attributes):
    """The toy scan with these steps between its slices, each as thick as the step before it."""
    slices = series(**attributes)
    for dataset, z, step in zip(slices, np.cumsum([100, *steps]), [steps[0], *steps], strict=True):
        dataset.ImagePositionPatient = [-20, -30, f"{z:.4f}"]
        dataset.update({"SliceThickness": step} | attributes)
    return slices


def with_commas(dataset):
    """As an exporter writes it whose computer has a decimal comma."""
    dataset = read(as_bytes(dataset))
    for element in [each for each in dataset.iterall() if each.VR == "DS" and each.VM]:
        written = [f"{value:.6f}".replace(".", ",") for value in parts(element.value)]
        element.VR, element.value = "LO", written
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return read(as_bytes(dataset))


def enhanced(slices):
    """The same slices as one multi-frame object, with its frames in reverse."""
    whole = under_new_uids(slices[0], NumberOfFrames=len(slices))
    is_ct = whole.Modality == "CT"
    whole.SOPClassUID = uid.EnhancedCTImageStorage if is_ct else uid.EnhancedMRImageStorage

    def moved(*keywords):
        return [item(**{keyword: whole.pop(keyword).value for keyword in keywords})]

    whole.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=moved("ImageOrientationPatient"),
            PixelMeasuresSequence=moved("PixelSpacing", "SliceThickness"),
            PixelValueTransformationSequence=moved("RescaleSlope", "RescaleIntercept"),
        )
    ]
    del whole.ImagePositionPatient
    whole.PerFrameFunctionalGroupsSequence = [
        item(PlanePositionSequence=[item(ImagePositionPatient=each.ImagePositionPatient)])
        for each in slices[::-1]
    ]
    whole.PixelData = b"".join(each.PixelData for each in slices[::-1])
    return whole


def regions_of(masks, stack):
    grid = stack.grid()
    return [
        Region(name, name, "ORGAN", (9, 99, 199), on_grid(mask, grid), False, uid.generate_uid())
        for name, mask in masks.items()
    ]


def encoded(masks, stack, folder, keyholes=False):
    """Write masks as the node does, and return each modality's path."""
    files = encode(regions_of(masks, stack), stack, Origin("toy", "7", ["m 1"]), keyholes)
    folder.mkdir(parents=True, exist_ok=True)
    for modality, content in files.items():
        (folder / modality).write_bytes(content)
    return {modality: folder / modality for modality in files}


def clinicians(masks, stack, **changes):
    """A structure set as a planning system exports it."""
    files = encode(regions_of(masks, stack), stack, Origin("toy", "7"))
    fresh = {"Manufacturer": "A TPS", "SeriesInstanceUID": uid.generate_uid()}
    rtstruct = under_new_uids(read(files["RTSTRUCT"]), **fresh | changes)
    return drawn_by("MANUAL", rtstruct)


def drawn_by(algorithm, rtstruct, only=None):
    """The set with no mark of the node, and with all its ROIs or `only` some made in one way."""
    rtstruct.pop("StructureSetDescription", None)
    for roi in rtstruct.StructureSetROISequence:
        roi.ROIDescription = ""
        if only is None or roi.ROIName in only:
            roi.ROIGenerationAlgorithm = algorithm
    return rtstruct


def drawn_by_points(folder, contours, name="Organ", syntax=uid.ImplicitVRLittleEndian):
    """A bare structure set from (geometric type, points in mm) pairs."""
    listed = [
        item(ContourGeometricType=kind, ContourData=[f"{v:.4f}" for v in np.ravel(points)])
        for kind, points in contours
    ]
    dataset = item(
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="RTSTRUCT",
        StructureSetROISequence=[item(ROINumber=4, ROIName=name)],
        ROIContourSequence=[item(ReferencedROINumber=4, ContourSequence=listed)],
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    return StructureSet.open(*save([dataset], folder))


def values(image):
    return sitk.GetArrayFromImage(image)
