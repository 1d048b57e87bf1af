"""When a frame was acquired. Vendors say it in different attributes, and leave others constant."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import date, datetime, time
from typing import TypeVar

from pydicom.valuerep import DA, DT, TM

from agent.dicom.decimals import UnreadableError
from agent.dicom.frames import Frame

Key = Callable[[Frame], float | None]
Parsed = TypeVar("Parsed")
EPOCH = datetime(2000, 1, 1)
DAY_SECONDS = 86_400


def seconds_at(day: date, clock: time) -> float:
    return (datetime.combine(day, clock) - EPOCH).total_seconds()


def parsed(kind: Callable[[str], Parsed], frame: Frame, keyword: str) -> Parsed | None:
    """Old systems write 10:15:30 and 2001.02.03. Anonymisers write a date of zeros for none."""
    written = "".join(frame.words(keyword)).replace(":", "").strip("\0")
    if not written or (kind is not TM and not written.strip("0.")):
        return None
    try:
        return kind(re.sub(r"(\.\d{6})\d+", r"\1", written))
    except (ValueError, OverflowError):
        raise UnreadableError(keyword, "is not a valid date or time") from None


def stamp(keyword: str) -> Key:
    def seconds(frame: Frame) -> float | None:
        moment = parsed(DT, frame, keyword)
        return seconds_at(moment.date(), moment.time()) if moment else None

    return seconds


def time_of_day(date_keyword: str, time_keyword: str) -> Key:
    def seconds(frame: Frame) -> float | None:
        if (clock := parsed(TM, frame, time_keyword)) is None:
            return None
        if day := parsed(DA, frame, date_keyword):
            return seconds_at(day, clock)
        # With no date of its own, a time half a day before the study's start is past midnight.
        day, begun = parsed(DA, frame, "StudyDate"), parsed(TM, frame, "StudyTime")
        next_day = begun and begun.hour - clock.hour > 12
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
