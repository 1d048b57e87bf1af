"""What the network is shown, and its size. A model's card carries them."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict

from pipelines.imaging.geometry import Triple


class Settings(BaseModel):
    """Triples run (left, posterior, superior), for the right gland, from between the parotids.

    With no `spacing_mm`, the network sees whole slices at their own size, one at a time, each
    scaled and normalised by its own statistics. The box then limits the slices and the result.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    widths: tuple[int, ...] = (24, 48, 96, 144)
    spacing_mm: Triple | None = (2, 2, 2.5)
    context_mm: tuple[float, ...] = (-10, -5, -2.5, 0, 2.5, 5, 10)
    windows_hu: tuple[tuple[float, float], ...] = ((-200, 250), (-1000, 1600))
    smoothing_mm: float = 1.5
    # The nasopharynx, with room for a gland of 6 cm and for a nod of the head.
    low_mm: Triple = (-45, -55, -30)
    high_mm: Triple = (10, 25, 60)
    threshold: float = 0.5
    # For a network that learnt from coarse scans: a sharper scan is blurred to match them.
    blur_mm: Triple = (0, 0, 0)
    # What is drawn is kept to voxels in this range. Labels from PET spill into air, so have none.
    tissue_hu: tuple[float, float] | None = None

    @property
    def whole_slices(self) -> bool:
        return self.spacing_mm is None

    @property
    def side_step(self) -> int:
        """A slice's sides must be multiples of this."""
        return int(2 ** (len(self.widths) - 1))


PAPER = Settings(
    widths=(51, 105, 212, 426, 854),
    spacing_mm=None,
    context_mm=(0,),
    windows_hu=((-1000, 2500),),
    smoothing_mm=0,
)
