"""What rules can ask about a series, worked out from its geometry and physics."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date

import numpy as np

from agent.common.typed_dates import dicom_date
from agent.config.rules import Value
from agent.dicom.decimals import UnreadableError
from agent.dicom.frames import Frame
from agent.dicom.images.acquisition_time import number
from agent.dicom.images.split_series import by_position, heights
from agent.dicom.images.stacks import Layout, Stack
from agent.dicom.images.suv import is_attenuation_corrected, tracer_of
from agent.dicom.images.volumes import plane_in
from agent.inputs import ct_origin, dual_energy

Teller = Callable[[Frame], Value | None]
UNKNOWN = "unknown, as"
ADULT_YEARS = 18
AGE_UNITS_PER_YEAR = {"D": 365.25, "W": 52.18, "M": 12, "Y": 1}
LEAST_PLANE_COSINE = np.cos(np.radians(40))
PROJECTIONS = re.compile(r"LOCALIZER|PROJECTION|(^|[ _])(MIP|MINIP|MIN_IP|MAX_IP|MAXIMUM|MINIMUM)")
# A percentage alone is no sign: scanners give the strength of iterative reconstruction so.
BINNED = re.compile(
    r"(GATED|RESP|PHASE|4D|\bT ?=).*\d ?%|\d ?% ?((IN|EX)\b|PHASE)|^CT ?_?\d+(\.\d)? ?%"
)
NOT_BREATHING = re.compile(
    r"(ASIR([ _-]?V)?|\b(AR|AV|SS|IR|DLIR|DOSE|BLEND|STRENGTH))[ _:=-]*\d+ ?%"
    r"|\d+ ?% ?(ASIR|DLIR|IR\b)(?![ _-]?V?[ _:=-]*\d)|NON.?GATED"
    r"|(VEN(OUS)?|ART(ERIAL)?|PORTAL|PV|DELAY(ED)?|LATE|EARLY|NATIVE|CONTRAST|ENHANCED|EQUILIBRIUM"
    r"|NEPHRO\w*|EXCRETORY|PARENCHYMAL|SINGLE|DUAL|TRIPLE|MULTI"
    r"|VEN(OE|Ö)SE?|ARTERIELLE?)[ ._-]*PHASE"
    r"|PHASE[ _-]*(VEINEUSE|ART[EÉ]RIELLE|PORTALE|TARDIVE|VENOUS|ARTERIAL)"
)
DIXON_PARTS = {
    "water": {"WATER", "W", "DIXW"},
    "fat": {"FAT", "F", "DIXF"},
    "in": {"IN_PHASE", "INPHASE", "IP"},
    "opposed": {"OPP_PHASE", "OUT_OF_PHASE", "OUTPHASE", "OP"},
}
FAT_SUPPRESSED = {"FS", "SFS", "WE", "FAT", "FAT_AND_WATER"}
DERIVED_MAPS = {
    *("SUB", "SUBTRACT", "SUBTRACTION", "ADC", "TTP", "PEI", "WI", "WO", "WASHIN", "WASHOUT"),
    *("KTRANS", "KEP", "IAUC", "T1 MAP", "T2 MAP", "T1_MAP", "T2_MAP"),
}
UPTAKE_SAMPLES = 10
UPTAKE_RANGE = (1.04, 4)
SHARP_KERNELS = re.compile(r"BONE|LUNG|EDGE|SHARP|^[BHIJU][A-Z]?[6-9]\d|^Y[A-F]$|^FC(3[01]|[58]\d)")


def derive_facts(layout: Layout) -> dict[str, Value]:
    """A fact that rests on an unreadable attribute names it, and so meets no rule's condition."""
    frame = layout.frames[0]
    facts = geometry(layout)
    for name, tell in tellers_for(frame).items():
        try:
            facts[name] = tell(frame)
        except UnreadableError as error:
            facts[name] = unknown(error)
    return {name: value for name, value in facts.items() if value is not None}


def unknown(error: UnreadableError) -> str:
    return f"{UNKNOWN} {error.keyword} cannot be read"


def tellers_for(frame: Frame) -> dict[str, Teller]:
    with suppress(UnreadableError):
        return COMMON | BY_MODALITY.get(frame.words("Modality"), {})
    return COMMON


def facts_of(stack: Stack) -> dict[str, Value]:
    """For a pipeline, which computes with them: an unreadable one is refused."""
    for tell in tellers_for(stack.frames[0]).values():
        tell(stack.frames[0])
    return derive_facts(Layout.of([stack]))


def geometry(layout: Layout) -> dict[str, Value | None]:
    frames = [frame for frame in layout.frames if frame.plane]
    if not frames or not (plane := frames[0].plane):
        try:
            layout.frames[0].read_plane()
        except UnreadableError as error:
            return {"plane": unknown(error)}
        return {}
    normal, count = np.abs(plane.axes[2]), len(places := by_position(frames))
    length = float(np.ptp(heights(frames)))
    upright = normal.max() >= LEAST_PLANE_COSINE
    return {
        "plane": ("sagittal", "coronal", "axial")[normal.argmax()] if upright else "oblique",
        "slices": count,
        "slice_spacing_mm": round(length / (count - 1), 3) if count > 1 else None,
        "pixel_mm": round(float(plane.pixel_mm.max()), 3),
        "length_mm": round(length),
        "time_points": max(map(len, layout.kinds or places)),
    }


def day(frame: Frame, keyword: str) -> date | None:
    return dicom_date("".join(frame.words(keyword)))


def study_age_days(frame: Frame) -> int | None:
    scanned = day(frame, "StudyDate")
    return (date.today() - scanned).days if scanned else None


def patient_age_years(frame: Frame) -> float | None:
    """Anonymisers write an age of zero, or the study's date as the birth date: neither counts."""
    born, scanned = day(frame, "PatientBirthDate"), day(frame, "StudyDate")
    if born and scanned and born < scanned:
        return scanned.year - born.year - ((scanned.month, scanned.day) < (born.month, born.day))
    stated = re.fullmatch(r"(\d{1,3})([DWMY])", "".join(frame.words("PatientAge")))
    if stated and int(stated[1]):
        return round(int(stated[1]) / AGE_UNITS_PER_YEAR[stated[2]], 1)
    return None


def words_of(frame: Frame, *keywords: str) -> str:
    return " ".join(word for keyword in keywords for word in frame.words(keyword))


def is_breathing_phase(frame: Frame) -> bool:
    return frame.scalar("NominalPercentageOfRespiratoryPhase") is not None or any(
        BINNED.search(NOT_BREATHING.sub("", words_of(frame, keyword)))
        for keyword in ("SeriesDescription", "ImageComments")
    )


def has_sharp_kernel(frame: Frame) -> bool:
    return any(SHARP_KERNELS.search(word) for word in frame.words("ConvolutionKernel"))


def weighting(frame: Frame) -> str | None:
    """From the sequence's timing, since descriptions differ at every site."""
    echo, repetition = frame.scalar("EchoTime"), frame.scalar("RepetitionTime")
    if echo is None or repetition is None:
        return None
    sequence = frame.words("ScanningSequence")
    if (
        "EP" in sequence
        or "DIFFUSION" in words_of(frame, "ImageType", "AcquisitionContrast")
        or "YES" in frame.words("EchoPlanarPulseSequence")
        or frame.scalar("DiffusionBValue")
    ):
        return "echo-planar"
    if echo >= 50 and repetition >= 1000:
        return "FLAIR" if (frame.scalar("InversionTime") or 0) >= 1000 else "T2"
    if echo <= 30 and repetition < 1000:
        return "T1"
    return "other"


def dixon_part(frame: Frame) -> str | None:
    words = {*frame.words("ImageType")[2:], *frame.words("ScanOptions")}
    return next((part for part, marks in DIXON_PARTS.items() if words & marks), None)


def is_fat_suppressed(frame: Frame) -> bool | None:
    """By a saturation pulse, water excitation, Dixon or STIR. Unknown where no attribute says."""
    if part := dixon_part(frame):
        return part == "water"
    stated = {*frame.words("ScanOptions"), *frame.words("SpectrallySelectedSuppression")}
    if stated & FAT_SUPPRESSED or 50 < (frame.scalar("InversionTime") or 0) < 350:
        return True
    return False if stated or "ScanOptions" in frame.header.dataset else None


def is_derived_map(frame: Frame) -> bool:
    """A subtraction, or a map worked out from other images."""
    described = re.search(r"(^|[ _-])SUB(TRACTION)?($|[ _-])", words_of(frame, "SeriesDescription"))
    return bool(DERIVED_MAPS & set(frame.words("ImageType")[2:])) or bool(
        described and "DERIVED" in frame.words("ImageType")
    )


def shows_uptake(stacks: Sequence[Stack]) -> bool:
    """Whether the middle slice brightens over time. Many scanners do not record an injection.

    A subtraction brightens too, but from next to nothing.
    """
    chosen = np.unique(np.linspace(0, len(stacks) - 1, UPTAKE_SAMPLES).round().astype(int))
    frames = [stacks[index].frames[len(stacks[index].frames) // 2] for index in chosen]
    files = {header: header.read_pixels() for header in {frame.header for frame in frames}}
    means = np.array([plane_in(files[f.header], f).mean() * f.rescale()[0] for f in frames])
    rise = (means / np.maximum(np.minimum.accumulate(means), 1e-6)).max()
    return bool(UPTAKE_RANGE[0] < rise < UPTAKE_RANGE[1])


COMMON: dict[str, Teller] = {
    "modality": lambda frame: "".join(frame.words("Modality")),
    "study_age_days": study_age_days,
    "patient_age_years": patient_age_years,
    "original": lambda frame: "ORIGINAL" in frame.words("ImageType"),
    "projection": lambda frame: any(map(PROJECTIONS.search, frame.words("ImageType")[2:])),
}
BY_MODALITY: dict[tuple[str, ...], dict[str, Teller]] = {
    ("CT",): {
        "cone_beam": ct_origin.is_daily_image,
        "breathing_phase": is_breathing_phase,
        "sharp_kernel": has_sharp_kernel,
        "hounsfield": dual_energy.is_hounsfield,
        "material_map": dual_energy.is_material_map,
        "single_tube": dual_energy.is_single_tube,
        "monoenergetic": dual_energy.is_monoenergetic,
        "kev_from_70": dual_energy.kev_from_70,
    },
    ("PT",): {"tracer": tracer_of, "attenuation_corrected": is_attenuation_corrected},
    ("MR",): {
        "weighting": weighting,
        "dixon": dixon_part,
        "fat_suppressed": is_fat_suppressed,
        "derived_map": is_derived_map,
        **{name: number(name) for name in ("FlipAngle", "RepetitionTime", "MagneticFieldStrength")},
    },
}
