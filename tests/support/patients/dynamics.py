"""Toy DCE studies, laid out as different vendors do."""

from pydicom import uid

from agent.dicom.write.synthetic import new_study
from tests.support.patients.scans import enhanced, item, series, toy_image

SECONDS = [0, 30, 60, 90, 120, 150, 180]
T1 = {"ScanningSequence": "GR", "RepetitionTime": 4, "EchoTime": 1.5, "FlipAngle": 20}


def clock(seconds, hour=9):
    return f"{(hour + seconds // 3600) % 24:02}{seconds // 60 % 60:02}{seconds % 60:02}"


def by_acquisition_time(number, seconds):
    return {"AcquisitionTime": clock(seconds), "AcquisitionNumber": number}


def time_points(tags=by_acquisition_time, one_series=False, uptake=20, study=None, **shared):
    """A list of slices for each time point. Time point n is `uptake` times n brighter."""
    study = (study or new_study("P")) | T1 | shared
    if one_series:
        study["SeriesInstanceUID"] = uid.generate_uid()
    return [
        series(toy_image() + uptake * n, study, "MR", SeriesNumber=10 + n, **tags(n + 1, at))
        for n, at in enumerate(SECONDS)
    ]


def flat(points):
    return [each for point in points for each in point]


def as_enhanced(points):
    whole = enhanced(flat(points))
    for groups, source in zip(
        whole.PerFrameFunctionalGroupsSequence, flat(points)[::-1], strict=True
    ):
        moment = source.StudyDate + source.AcquisitionTime
        groups.FrameContentSequence = [item(FrameAcquisitionDateTime=moment)]
    return [whole]
