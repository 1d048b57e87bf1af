"""What the neck model learns, and its sizes. A model's card carries the sizes."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict

from pipelines.ct.settings import STRUCTURES, Stage
from pipelines.imaging.geometry import Triple

CORD, LARYNX, ESOPHAGUS, BRAIN = "SpinalCord", "Larynx", "Esophagus", "Brain"
GLANDS = ("Glnd_Submand_L", "Glnd_Submand_R")
ORGANS = (CORD, LARYNX, ESOPHAGUS, *GLANDS, BRAIN)
TUBES = (CORD, ESOPHAGUS)
# Nearly every case has the head model's structures. They teach the anatomy, and are not sent.
OUTPUTS = (*ORGANS, *STRUCTURES)


class NeckSettings(BaseModel):
    """Triples run (left, posterior, superior)."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    windows_hu: tuple[tuple[float, float], ...] = ((-200, 250), (-1000, 1600))
    blur_mm: Triple = (1.6, 1.6, 1.0)
    stage: Stage = Stage(spacing_mm=(3, 3, 3), widths=(16, 48, 80, 112))
    patch_voxels: tuple[int, int, int] = (56, 64, 56)
    slab_voxels: tuple[int, int, int] = (64, 88, 128)
