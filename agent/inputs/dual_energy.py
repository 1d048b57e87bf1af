"""What a dual-energy CT's reconstruction shows: by the standard's attributes, else by its name."""

from __future__ import annotations

import re

from agent.dicom.frames import Frame

CONVENTIONAL_KEV = 70  # looks most like 120 kV
MAP_TYPES = re.compile(r"MAT_|MATERIAL|EFF_ATOMIC|ELECTRON_DENS|IODINE|\bVNC\b|Z_?EFF|EFF_?Z")
OTHER_UNITS = re.compile(r"[MU]G ?/? ?(ML|CM|CC)|Z_?EFF|EFF\w*[ _-]?Z|^EDW?$|^PCT$|%|HU_MOD")
NAMED_UNITS = re.compile(
    r"IODINE ?(MAP|DENS|NO WATER|OVERLAY|CONC)|^IODINE$|\[[MU]G ?/"
    r"|(WATER|IODINE|CALCIUM|HAP|FAT) ?\((WATER|IODINE|CALCIUM|HAP|FAT)\)"
    r"|\bZ ?EFF|\bEFF(ECTIVE)? ?(Z\b|ATOMIC)|ELECTRON DENS|\bRHO\b"
)
NAMED_MAPS = re.compile(
    r"\b(VNC|VNCA|VNI)\b|VIRTUAL (NON|UN|NATIVE)|CALCIUM SUPP|URIC ACID|\bMATERIAL DENS"
    r"|\bVUE\b(?! (AXIALE|CORONALE|SAGITTALE|D[EU]\b|D'))"  # in French, it is a view
    r"|\b(DE|DECT|GSI|SPECTRAL|DUAL)\b.*(?<!WITH )\bIODINE\b(?! CONTRAST)"
)
ONE_TUBE = re.compile(r"DET [AB]\b|\b[AB] (SN ?)?\d{2,3} ?KV|\b(LOW|HIGH) ?KV")
NAMED_ENERGY = re.compile(r"(?<![\d.])(\d{2,3})(?:\.\d+)? ?KEV|\b(?:MONO ?E?|VMI|ME) ?(\d{2,3})\b")


def names_of(frame: Frame) -> list[str]:
    named = (*frame.words("SeriesDescription"), *frame.words("ImageComments"))
    return [re.sub(r"[_-]", " ", name) for name in named]


def stated_kev(frame: Frame) -> float | None:
    holders = frame, frame.within("MultienergyCTCharacteristicsSequence")
    return next(filter(None, (f.scalar("MonoenergeticEnergyEquivalent") for f in holders)), None)


def is_hounsfield(frame: Frame) -> bool:
    """Many ordinary scans leave RescaleType out, or call it unspecified."""
    units, types = "".join(frame.words("RescaleType")), set(frame.words("ImageType")[2:])
    if OTHER_UNITS.search(units) or types & {"EFF_ATOMIC_NUM", "ELECTRON_DENSITY"}:
        return False
    if units == "HU" or "VMI" in types or stated_kev(frame):
        return True
    is_amount = types & {"MAT_SPECIFIC", "MAT_FRACTIONAL", "MAT_VALUE_BASED"}
    return not (is_amount or any(map(NAMED_UNITS.search, names_of(frame))))


def is_material_map(frame: Frame) -> bool:
    types = frame.words("ImageType")[2:]
    if not is_hounsfield(frame) or any(map(MAP_TYPES.search, types)):
        return True
    if "VMI" in types or stated_kev(frame):
        return False
    return any(NAMED_MAPS.search(name) or NAMED_UNITS.search(name) for name in names_of(frame))


def is_single_tube(frame: Frame) -> bool:
    """The low or the high voltage alone, and not their mix."""
    types = (word.replace("_", " ") for word in frame.words("ImageType")[2:])
    return any(map(ONE_TUBE.search, (*types, *names_of(frame))))


def kev_of(frame: Frame) -> float | None:
    names = (*frame.words("ImageType")[2:], *names_of(frame))
    named = (float(found[1] or found[2]) for found in map(NAMED_ENERGY.search, names) if found)
    return stated_kev(frame) or next(named, None)


def is_monoenergetic(frame: Frame) -> bool:
    return "VMI" in frame.words("ImageType") or kev_of(frame) is not None


def kev_from_70(frame: Frame) -> float | None:
    return None if (kev := kev_of(frame)) is None else abs(kev - CONVENTIONAL_KEV)
