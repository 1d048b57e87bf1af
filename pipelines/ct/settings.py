"""Preprocessing and network sizes. A model's card carries them, so old models keep working."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict

from pipelines.imaging.geometry import Triple

PAROTIDS = ("Parotid_L", "Parotid_R")
MANDIBLE, BRAINSTEM = "Bone_Mandible", "Brainstem"
STRUCTURES = (*PAROTIDS, MANDIBLE, BRAINSTEM)
EXTERNAL = "External"


class Stage(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    spacing_mm: Triple
    widths: tuple[int, int, int, int]


class Settings(BaseModel):
    """Triples run (left, posterior, superior)."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    windows_hu: tuple[tuple[float, float], ...] = ((-200, 250), (-1000, 1600))
    # The blur of linear interpolation between 3.9 x 3.9 x 2.5 mm voxels: spacing / sqrt(6).
    blur_mm: Triple = (1.6, 1.6, 1.0)
    locator: Stage = Stage(spacing_mm=(7, 7, 7), widths=(16, 32, 48, 64))
    segmenter: Stage = Stage(spacing_mm=(3, 3, 2.5), widths=(16, 48, 96, 128))
    # The segmenter's box: its size in voxels, and its centre relative to the parotids' midpoint.
    box_voxels: tuple[int, int, int] = (72, 72, 80)
    box_offset_mm: Triple = (0, -25, 10)
    refiner: Stage = Stage(spacing_mm=(2.5, 2.5, 2.5), widths=(16, 32, 64, 96))
    # The refiner's cube: its side in voxels, and its centre relative to the left parotid's.
    cube_voxels: int = 40
    cube_offset_mm: Triple = (-6, 0, 0)


def other_side(name: str) -> str:
    """The structure that a mirror turns this one into."""
    stem, _, side = name.rpartition("_")
    return {"L": f"{stem}_R", "R": f"{stem}_L"}.get(side, name)
