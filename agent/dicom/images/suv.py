"""From a PET's stored values to SUVbw. Whatever is missing is refused by name."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydicom import Dataset

from agent.dicom.decimals import UnreadableError
from agent.dicom.files import Header
from agent.dicom.frames import Frame, parsing
from agent.dicom.images.acquisition_time import CLOCKS, DAY_SECONDS, stamp, time_of_day
from pipelines.contract import InputError

PHILIPS_TO_SUV, PHILIPS_TO_ACTIVITY, GE_SCAN_START = 0x70531000, 0x70531009, 0x0009100D
PLACEHOLDER_TIME = "111111"
MOST_HALF_LIVES = 6
EARLY_START_SECONDS = 300  # a dynamic scan starts just before the injection
LONG_HALF_LIFE_SECONDS = 6 * 3600
TRACERS = {"PSMA": r"PSMA|PYL|FOLASTAT|GOZETOTIDE", "FDG": r"FDG|FLUORODEOXY|FLUDEOXY"}


@dataclass(frozen=True)
class Conversion:
    """A factor for each frame's rescaled values, and how it was arrived at."""

    factors: Sequence[float]
    note: str


def to_suv(frames: Sequence[Frame]) -> Conversion:
    first = frames[0]
    if not is_attenuation_corrected(first):
        raise refusal("CorrectedImage does not say ATTN. Send the attenuation-corrected series")
    for keyword in ("Units", "DecayCorrection", "PatientWeight"):
        if len({frame.words(keyword) for frame in frames}) > 1:
            raise refusal(f"its slices differ in {keyword}")
    match units := "".join(first.words("Units")):
        case "BQML":
            return from_activity(frames, [1.0] * len(frames))
        case "GML" | "CM2ML":
            kind = "BSA" if units == "CM2ML" else "".join(first.words("SUVType")) or "BW"
            factor = 1 if kind == "BW" else weight_kg(first) / normaliser(kind, first)
            return Conversion([factor] * len(frames), f"SUVbw, from the scanner's SUV ({kind}).")
        case "CNTS":
            if factors := philips_factors(frames, PHILIPS_TO_ACTIVITY):
                return from_activity(frames, factors)
            if factors := philips_factors(frames, PHILIPS_TO_SUV):
                return Conversion(factors, "SUVbw, by Philips' SUV scale factor.")
            raise refusal("its Units are CNTS, without Philips' (7053,1000) or (7053,1009)")
    raise refusal(f"its Units are {units or 'missing'}, not BQML, GML, CM2ML or CNTS")


def refusal(cause: str) -> InputError:
    return InputError(f"The PET cannot be turned into SUV: {cause}.")


def is_attenuation_corrected(frame: Frame) -> bool:
    return "ATTN" in frame.words("CorrectedImage")


def injection_of(frame: Frame) -> Frame:
    return frame.within("RadiopharmaceuticalInformationSequence")


def tracer_of(frame: Frame) -> str | None:
    """A scanner with no entry for PSMA records FDG, and then only a description tells."""
    injection = injection_of(frame)
    names = [*injection.words("Radiopharmaceutical")]
    for code in injection.items("RadiopharmaceuticalCodeSequence"):
        names += code.words("CodeMeaning")
    for written in (" ".join(names), " ".join(frame.words("SeriesDescription"))):
        for tracer, pattern in TRACERS.items():
            if re.search(pattern, written):
                return tracer
    return "other" if any(names) else None


def required(frame: Frame, keyword: str, low: float, high: float, unit_factor: float = 1) -> float:
    """`unit_factor` mends a value in the wrong unit, which cannot be mistaken for the right one."""
    if not (value := frame.scalar(keyword)):
        raise refusal(f"it has no {keyword}")
    for meant in (value, value * unit_factor):
        if low <= meant <= high:
            return meant
    raise refusal(f"its {keyword} of {value:g} is not plausible")


def weight_kg(frame: Frame) -> float:
    return required(frame, "PatientWeight", 2, 500, unit_factor=1e-3)


def normaliser(kind: str, frame: Frame) -> float:
    """What stood in place of the weight in kg, by the formulas that PS3.16 cites for SUVType."""
    kg = weight_kg(frame)
    cm = 100 * required(frame, "PatientSize", 0.4, 2.6, unit_factor=0.01)
    if kind == "BSA":
        return float(0.07184 * kg**0.425 * cm**0.725)  # in thousands of cm2
    squared, bmi = (kg / cm) ** 2, kg / (cm / 100) ** 2
    by_sex = {
        "LBM": (1.10 * kg - 120 * squared, 1.07 * kg - 148 * squared),
        "LBMJAMES128": (1.10 * kg - 128 * squared, 1.07 * kg - 148 * squared),
        "LBMJANMA": (9270 * kg / (6680 + 216 * bmi), 9270 * kg / (8780 + 244 * bmi)),
        "IBW": (48 + 1.06 * (cm - 152), 45.5 + 0.91 * (cm - 152)),
    }
    if kind not in by_sex:
        raise refusal(f"its SUVType {kind} is unknown")
    male, female = by_sex[kind]
    masses = {"M": male, "F": female, "O": (male + female) / 2}
    if (mass := masses.get("".join(frame.words("PatientSex")), 0)) <= 0:
        raise refusal(f"its SUVType {kind} needs a PatientSex, and an adult's size")
    return mass


def private(frame: Frame, vendor: str, tag: int, keyword: str) -> Frame:
    """A vendor's attribute under a public name. In Implicit VR it comes as bytes."""
    dataset = frame.header.dataset
    is_vendors = "".join(frame.words("Manufacturer")).startswith(vendor) and tag in dataset
    with parsing(name_of(tag)):
        value = dataset[tag].value if is_vendors else None
    written = value.decode("ascii", "ignore") if isinstance(value, bytes) else str(value or "")
    holder = Dataset()
    holder.add_new(keyword, "UT", written.strip("\0 "))
    return Frame(Header(frame.header.path, holder))


def name_of(tag: int) -> str:
    return f"({tag >> 16:04X},{tag & 0xFFFF:04X})"


def philips_factors(frames: Sequence[Frame], tag: int) -> list[float]:
    keyword = "RescaleSlope"  # any decimal string
    try:
        factors = [private(f, "PHILIPS", tag, keyword).scalar(keyword) or 0 for f in frames]
    except UnreadableError:
        raise UnreadableError(name_of(tag), "is not a number") from None
    return factors if min(factors) > 0 else []


def from_activity(frames: Sequence[Frame], to_becquerels: Sequence[float]) -> Conversion:
    first, injection = frames[0], injection_of(frames[0])
    dose = required(injection, "RadionuclideTotalDose", 1e6, 1e10, unit_factor=1e6)
    per_becquerel = 1000 * weight_kg(first) / dose
    correction = first.words("DecayCorrection")
    if correction == ("ADMIN",):
        return Conversion([each * per_becquerel for each in to_becquerels], "SUVbw, at injection.")
    half_life = required(injection, "RadionuclideHalfLife", 60, 1e7)
    if correction == ("START",):
        start, source = scan_start(frames, half_life)
        moments = [start] * len(frames)
    elif correction == ("NONE",):
        moments = [acquired(frame) + mean_delay(frame, half_life) for frame in frames]
        source = "each slice's own time"
    else:
        raise refusal("its DecayCorrection is not START, ADMIN or NONE")
    elapsed = [since_injection(injection, moment, half_life) for moment in moments]
    return Conversion(
        [
            scale * per_becquerel * 2 ** (seconds / half_life)
            for scale, seconds in zip(to_becquerels, elapsed, strict=True)
        ],
        f"SUVbw, {min(elapsed) / 60:.0f} min after injection, by {source}.",
    )


def acquired(frame: Frame) -> float:
    if (moment := CLOCKS["AcquisitionDateTime"](frame) or CLOCKS["AcquisitionTime"](frame)) is None:
        raise refusal("it has no AcquisitionTime, and no SeriesTime that can be used instead")
    return moment


def mean_delay(frame: Frame, half_life: float) -> float:
    """From a frame's start to the moment at which the activity equals its mean."""
    rate = math.log(2) / half_life
    decayed = rate * required(frame, "ActualFrameDuration", 1, 1e8) / 1000
    return math.log(decayed / -math.expm1(-decayed)) / rate


def scan_start(frames: Sequence[Frame], half_life: float) -> tuple[float, str]:
    """What START refers to. Post-processing and anonymisers rewrite SeriesTime."""
    first, keyword = frames[0], "AcquisitionDateTime"
    if moment := stamp(keyword)(private(first, "GE", GE_SCAN_START, keyword)):
        return moment, "GE's scan time"
    series = time_of_day("SeriesDate", "SeriesTime")(first)
    if "".join(first.words("SeriesTime")).startswith(PLACEHOLDER_TIME):
        series = None
    if series and not (first.words("AcquisitionTime") or first.words(keyword)):
        return series, "SeriesTime"
    earliest = min(frames, key=acquired)
    if series and -1 <= acquired(earliest) - series <= 3600:
        return series, "SeriesTime"
    offset = earliest.scalar("FrameReferenceTime")
    if offset is None or not earliest.scalar("ActualFrameDuration"):
        return acquired(earliest), "the earliest AcquisitionTime"
    # GE counts FrameReferenceTime to the frame's start, and others to its mean activity.
    is_ge = "".join(first.words("Manufacturer")).startswith("GE")
    delay = 0 if is_ge else mean_delay(earliest, half_life)
    return acquired(earliest) + delay - offset / 1000, "FrameReferenceTime"


def since_injection(injection: Frame, moment: float, half_life: float) -> float:
    dated = "RadiopharmaceuticalStartDateTime"
    has_clock = len("".join(injection.words(dated))) >= len("YYYYMMDDHHMM")
    clock = time_of_day("StudyDate", "RadiopharmaceuticalStartTime")
    if has_clock and (injected := stamp(dated)(injection)):
        elapsed = moment - injected
    elif (injected := clock(injection)) is None:
        raise refusal(f"it has no {dated} or RadiopharmaceuticalStartTime")
    elif half_life > LONG_HALF_LIFE_SECONDS:
        raise refusal(f"it has no {dated}, and the tracer may have been given days before")
    else:  # the last time that the clock showed it, which may be before midnight
        elapsed = (moment - injected + EARLY_START_SECONDS) % DAY_SECONDS - EARLY_START_SECONDS
    if not -EARLY_START_SECONDS <= elapsed <= MOST_HALF_LIVES * half_life:
        raise refusal(
            f"its scan and injection times lie {elapsed / 3600:.1f} h apart. Check {dated}, "
            "RadiopharmaceuticalStartTime and SeriesTime"
        )
    return elapsed
