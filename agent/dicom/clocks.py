"""When a frame was acquired. Vendors say it in different attributes, and leave others constant."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, datetime, time

from pydicom.valuerep import DA, DT, TM

from agent.dicom.frames import Frame

Key = Callable[[Frame], float | None]
EPOCH = datetime(2000, 1, 1)
DAY_SECONDS = 86_400


def seconds_at(day: date, clock: time) -> float:
    return (datetime.combine(day, clock) - EPOCH).total_seconds()


def stamp(keyword: str) -> Key:
    def seconds(frame: Frame) -> float | None:
        try:
            moment = DT("".join(frame.words(keyword)))
        except ValueError:
            return None
        return seconds_at(moment.date(), moment.time()) if moment else None

    return seconds


def time_of_day(date_keyword: str, time_keyword: str) -> Key:
    def seconds(frame: Frame) -> float | None:
        try:
            clock = TM("".join(frame.words(time_keyword)).replace(":", ""))
            day = DA("".join(frame.words(date_keyword) or frame.words("StudyDate")))
            begun = TM("".join(frame.words("StudyTime")).replace(":", ""))
        except ValueError:
            return None
        if clock is None:
            return None
        # With no date of its own, a time half a day before the study's start is past midnight.
        next_day = not frame.words(date_keyword) and begun and begun.hour - clock.hour > 12
        return seconds_at(day or EPOCH, clock) + (DAY_SECONDS if next_day else 0)

    return seconds


def number(keyword: str, scale: float = 1) -> Key:
    return lambda frame: None if (value := frame.scalar(keyword)) is None else value * scale


# In order of trust. ContentTime is often when the image was reconstructed.
CLOCKS: dict[str, Key] = {
    "FrameAcquisitionDateTime": stamp("FrameAcquisitionDateTime"),
    "AcquisitionDateTime": stamp("AcquisitionDateTime"),
    "AcquisitionTime": time_of_day("AcquisitionDate", "AcquisitionTime"),
    "TriggerTime": number("TriggerTime", 0.001),
    "ContentTime": time_of_day("ContentDate", "ContentTime"),
}
POSITIONS = ("TemporalPositionIndex", "TemporalPositionIdentifier")
COUNTERS: dict[str, Key] = {name: number(name) for name in (*POSITIONS, "AcquisitionNumber")}
