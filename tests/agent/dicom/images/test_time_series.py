import random

import pytest

from agent.dicom.files import by_series, files_under, is_dicom, read_header
from agent.dicom.images.stacks import lay_out
from agent.dicom.images.time_series import assemble
from agent.dicom.images.volumes import load_volumes
from pipelines.contract import InputError
from tests.support import real_data
from tests.support.patients.dynamics import SECONDS, as_enhanced, clock, flat, time_points
from tests.support.patients.scans import save, under_new_uids


def timeline_of(datasets, folder):
    headers = [read_header(path) for path in save(datasets, folder)]
    random.Random(0).shuffle(headers)
    return assemble([lay_out(each) for each in by_series(headers)])


def a_time_for_each_slice():
    points = time_points(one_series=True, AcquisitionNumber=1)
    for point, at in zip(points, SECONDS, strict=True):
        for offset, dataset in enumerate(point):
            dataset.AcquisitionTime = clock(at + offset)
    return flat(points)


def exported_twice():
    points = time_points()
    return flat(points) + [under_new_uids(each, SeriesInstanceUID="1.2.3") for each in points[2]]


def philips(number, at):
    return {
        "TemporalPositionIdentifier": number,
        "TriggerTime": at * 1000,
        "InstanceNumber": 9 - number,
    }


LAYOUTS = {
    "a series for each time point": lambda: flat(time_points()),
    "one series": lambda: flat(time_points(one_series=True)),
    "Enhanced": lambda: as_enhanced(time_points(one_series=True)),
    "trigger times": lambda: flat(time_points(philips, True, AcquisitionTime="090000")),
    "content times": lambda: flat(time_points(lambda n, at: {"ContentTime": clock(at)}, True)),
    "a time for each slice": a_time_for_each_slice,
    "past midnight": lambda: flat(
        time_points(lambda n, at: {"AcquisitionTime": clock(at + 3540, 23)}, StudyTime="233000")
    ),
    "a series exported twice": exported_twice,
    "counted from 0": lambda: flat(
        time_points(
            lambda n, at: {"TemporalPositionIdentifier": n - 1, "AcquisitionTime": clock(at)},
            NumberOfTemporalPositions=7,
        )
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_order_and_times(tmp_path, layout):
    timeline = timeline_of(LAYOUTS[layout](), tmp_path)
    assert timeline.real_seconds().tolist() == SECONDS
    assert [volume[1, 1, 1] for volume in load_volumes(timeline.stacks)] == list(range(0, 140, 20))
    assert timeline.gap() is None


@pytest.mark.parametrize("one_series", [True, False])
def test_the_repetition_time_is_never_taken_for_the_interval(tmp_path, one_series):
    points = time_points(lambda n, at: {"TemporalPositionIdentifier": n}, one_series)
    with pytest.raises(InputError, match="no usable times"):
        timeline_of(flat(points), tmp_path).real_seconds()


@pytest.mark.parametrize(
    ("one_series", "lost", "message"),
    [
        (True, 5, r"Time point 4 of 7 lacks slice 6 \(z = 115 mm\)"),
        (False, 5, "Series 13: 1 slice is missing"),
        (False, 11, r"Series 13 lacks slice 12 \(z = 133 mm\)"),
    ],
)
def test_a_missing_slice_is_named(tmp_path, one_series, lost, message):
    points = time_points(one_series=one_series)
    del points[3][lost]
    with pytest.raises(InputError, match=message):
        timeline_of(flat(points), tmp_path)


@pytest.mark.parametrize(
    ("tags", "gap"),
    [
        (
            lambda n, at: {"AcquisitionNumber": n},
            ("Acquisition 4 is missing, between 60 s and 120 s.", True),
        ),
        (lambda n, at: {"TemporalPositionIdentifier": n}, ("Time point 4 of 7 is missing.", True)),
        (lambda n, at: {}, ("A time point may be missing between 60 s and 120 s.", False)),
        (lambda n, at: {"AcquisitionNumber": n - (n > 4)}, None),
    ],
)
def test_a_missing_time_point_is_told_from_a_pause(tmp_path, tags, gap):
    points = time_points(lambda n, at: tags(n, at) | {"AcquisitionTime": clock(at)})
    assert timeline_of(flat(points[:3] + points[4:]), tmp_path).gap() == gap


@pytest.mark.parametrize(
    ("folder", "count", "interval"),
    [
        ("siemens-dce-prostate", 45, 3.38),
        ("siemens-one-series", 3, 2.99),
        ("philips-classic", 3, 127.5),
        ("philips-enhanced", 3, 127.5),
        ("ge-classic", 10, None),
    ],
)
def test_real_time_series(folder, count, interval):
    files = files_under([real_data(f"dynamic-mr/{folder}")])
    timeline = assemble([*map(lay_out, by_series(map(read_header, filter(is_dicom, files))))])
    assert len(timeline.stacks) == count
    if interval is None:
        assert timeline.seconds is None
    else:
        assert timeline.seconds == pytest.approx([n * interval for n in range(count)], rel=0.005)


def test_gaps_side_by_side_and_a_missing_end_are_named(tmp_path):
    points = time_points(NumberOfTemporalPositions=7)
    sparse = timeline_of(flat(points[n] for n in (0, 1, 3, 5, 6)), tmp_path / "sparse")
    assert sparse.gap()[0].startswith("Acquisition 3 is missing")
    assert timeline_of(flat(points[:5]), tmp_path).gap()[0].startswith("5 of 7 announced")
