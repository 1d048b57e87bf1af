"""Write a TID 1500 measurement report of the segments' volumes."""

from __future__ import annotations

from collections.abc import Sequence

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from agent import NAME
from agent.dicom.images.stacks import Stack
from agent.dicom.write.findings_text import LONG_TEXT, fitted, remarks_on
from agent.dicom.write.header import Origin, Region, new_object, tidy
from pipelines.digits import percent_change

SERIES_NUMBER = 9003
DEVICE_UID = generate_uid(entropy_srcs=[NAME])
IMAGING_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
# Private codes, so that no reader takes these for the structure's present volume.
BASELINE_VOLUME = Code("BASELINE-VOLUME", "99CONTOURD", "Baseline volume")
VOLUME_CHANGE = Code("VOLUME-CHANGE", "99CONTOURD", "Volume change from baseline")
CHANGE_MARGIN = Code("CHANGE-MARGIN", "99CONTOURD", "Half-width of 90% interval of volume change")
PERCENT = Code("%", "UCUM", "percent")
EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
PARTIAL = Code("255609007", "SCT", "Partial")


def build_report(regions: Sequence[Region], stack: Stack, origin: Origin, seg: Dataset) -> Dataset:
    observer = sr.ObserverContext(
        codes.DCM.Device, sr.DeviceObserverIdentifyingAttributes(DEVICE_UID, name=NAME)
    )
    source = tidy(stack.headers[0].dataset)
    first, *others = (group(n, region, origin, seg, source) for n, region in enumerate(regions, 1))
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=observer),
        procedure_reported=IMAGING_PROCEDURE,
        imaging_measurements=[first],
    )
    # The constructor copies and searches its content, slowly. So the groups are put in afterwards.
    measurements = report[0].ContentSequence.pop()
    measurements.ContentSequence.extend(each[0] for each in others)
    document = sr.Comprehensive3DSR(
        evidence=[source, *(header.dataset for header in stack.headers[1:]), seg],
        content=report,
        is_complete=True,
        specific_character_set=None,
        **new_object(origin, SERIES_NUMBER),
    )
    document.ContentSequence.append(measurements)
    if remarks := remarks_on(origin):
        document.ContentSequence.append(comments(remarks))
    return document


def comments(remarks: Sequence[str]) -> sr.ContainerContentItem:
    """TID 1500 has a place for text, which highdicom does not fill."""
    contains = sr.RelationshipTypeValues.CONTAINS
    container = sr.ContainerContentItem(EVALUATIONS, relationship_type=contains)
    container.ContentSequence = sr.ContentSequence(
        [sr.TextContentItem(codes.DCM.Comment, fitted([r], LONG_TEXT), contains) for r in remarks]
    )
    return container


def group(
    number: int, region: Region, origin: Origin, seg: Dataset, source: Dataset
) -> sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    volume = round(region.cm3, 3)  # as in the index, so that both give the same change
    cm3 = codes.UCUM.CubicCentimeter
    method = codes.DCM.SumOfSegmentedVoxelMethodForVolume
    measurements = [sr.Measurement(codes.SCT.Volume, volume, cm3, method=method)]
    if before := region.baseline_cm3:
        measurements += [
            sr.Measurement(BASELINE_VOLUME, before, cm3, method=method),
            sr.Measurement(VOLUME_CHANGE, round(percent_change(volume, before), 1), PERCENT),
        ]
        if region.change_margin is not None:
            measurements.append(sr.Measurement(CHANGE_MARGIN, region.change_margin, PERCENT))
    site = sr.FindingSite(region.code, region.side, PARTIAL if region.cut else None)
    return sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(region.tracking_uid, region.name),
        referenced_segment=sr.ReferencedSegment(
            seg.SOPClassUID,
            seg.SOPInstanceUID,
            number,
            source_series=sr.SourceSeriesForSegmentation(source.SeriesInstanceUID),
        ),
        finding_type=region.code,
        finding_sites=None if region.is_tumour else [site],
        algorithm_id=sr.AlgorithmIdentification(origin.algorithm, origin.algorithm_version),
        measurements=measurements,
        time_point_context=sr.TimePointContext(str(source.StudyDate)) if before else None,
    )
