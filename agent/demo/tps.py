"""A stand-in planning system: it keeps what it is sent."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, uid
from pynetdicom import evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from agent.common.escaping import file_name
from agent.common.structure_names import colour_of
from agent.dicom.files import Header, read
from agent.dicom.images.stacks import lay_out
from agent.dicom.structures.rois import points_of
from agent.dicom.write.encode import as_file
from agent.dicom.write.header import Origin, Region, item
from agent.dicom.write.rtstruct import build_rtstruct
from agent.dicom.write.synthetic import decimals
from agent.dimse.association import TUNED, application_entity
from pipelines.imaging.geometry import Triple

TITLE = "TPS"
RESULTS = (uid.RTStructureSetStorage, uid.SegmentationStorage, uid.Comprehensive3DSRStorage)


class PlanningSystem:
    """Like many real ones, it takes Implicit VR alone."""

    def __init__(
        self,
        folder: Path,
        port: int = 0,
        classes: Sequence[str] = RESULTS,
        syntax: str = uid.ImplicitVRLittleEndian,
    ) -> None:
        self.folder = folder
        self.port = port
        self.received: list[Dataset] = []
        self.ae = application_entity(TITLE)
        for kind in (Verification, *classes):
            self.ae.add_supported_context(kind, syntax)

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        handlers: list[Any] = [TUNED, (evt.EVT_C_STORE, self.on_store)]
        server = self.ae.start_server(("127.0.0.1", self.port), False, evt_handlers=handlers)
        assert server is not None
        self.port = server.server_address[1]
        return self

    def __exit__(self, *_: object) -> None:
        self.ae.shutdown()

    def on_store(self, event: evt.Event) -> int:
        dataset = event.dataset
        name = file_name(f"{dataset.Modality}_{dataset.SOPInstanceUID}")
        (self.folder / f"{name}.dcm").write_bytes(event.encoded_dataset())
        dataset.file_meta = event.file_meta
        self.received.append(dataset)
        return 0


def draw_structures(masks: Mapping[str, sitk.Image], slices: Sequence[Dataset]) -> Dataset:
    """A structure set on some slices, as a planning system would export a person's contours."""
    stack = lay_out([Header(Path(), dataset) for dataset in slices]).stacks[0]
    regions = [
        Region(name, name, "ORGAN", colour_of(name), mask, False, "")
        for name, mask in masks.items()
    ]
    rtstruct = read(as_file(build_rtstruct(regions, stack, Origin("", "")), stack.headers[0]))
    rtstruct.Manufacturer = rtstruct.ManufacturerModelName = "Stand-in"
    rtstruct.StructureSetLabel = rtstruct.SeriesDescription = "Stand-in"
    del rtstruct.StructureSetName, rtstruct.StructureSetDescription
    for roi in rtstruct.StructureSetROISequence:
        roi.ROIGenerationAlgorithm = "MANUAL"
        roi.ROIDescription = ""
    return rtstruct


def reviewed(rtstruct: Dataset, widened: Mapping[str, float], approved: bool = True) -> Dataset:
    """The set as a planning system exports it, with some structures made wider by a factor."""
    export = copy.deepcopy(rtstruct)
    export.SOPInstanceUID = export.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid()
    export.SeriesInstanceUID = uid.generate_uid()
    export.Manufacturer = "Stand-in"
    export.ApprovalStatus = "APPROVED" if approved else "UNAPPROVED"
    for roi, drawn in zip(export.StructureSetROISequence, export.ROIContourSequence, strict=True):
        if roi.ROIName not in widened:
            continue
        for contour in drawn.ContourSequence:
            points = points_of(contour)
            middle = points.mean(0)
            moved = middle + (points - middle) * widened[roi.ROIName]
            contour.ContourData = [f"{value:.3f}" for value in moved.ravel()]
    return export


def add_ball(rtstruct: Dataset, name: str, role: str, centre: Triple, radius_mm: float) -> None:
    """As a person would draw it, on the planes that the set already has contours on."""
    contours = (c for roi in rtstruct.ROIContourSequence for c in roi.get("ContourSequence", ()))
    heights = sorted({float(points_of(each)[0, 2]) for each in contours})
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    circles = []
    for z in (z for z in heights if abs(z - centre[2]) < radius_mm):
        reach = np.sqrt(radius_mm**2 - (z - centre[2]) ** 2)
        points = np.c_[reach * np.cos(angles), reach * np.sin(angles), 0 * angles]
        data = decimals((points + np.array([*centre[:2], z])).ravel())
        kind = {"ContourGeometricType": "CLOSED_PLANAR", "NumberOfContourPoints": len(angles)}
        circles.append(item(**kind, ContourData=data))
    number = 1 + max(roi.ROINumber for roi in rtstruct.StructureSetROISequence)
    roi = item(ROINumber=number, ROIName=name, ROIGenerationAlgorithm="MANUAL")
    roi.ReferencedFrameOfReferenceUID = rtstruct.FrameOfReferenceUID
    rtstruct.StructureSetROISequence.append(roi)
    rtstruct.ROIContourSequence.append(item(ReferencedROINumber=number, ContourSequence=circles))
    observed = item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType=role)
    rtstruct.RTROIObservationsSequence.append(observed)
