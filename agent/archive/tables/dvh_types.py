"""One structure's dose figures, as they are stored."""

from __future__ import annotations

from agent.common.record import Record

STRAY_PERCENT = 1  # of a structure, which may lie outside the grid before its figures are doubted


class DoseStatistics(Record):
    """Of ROI number `roi`, from 0. The doses are those of the part that lies within the grid.

    Software drew one that is `unchecked`, and nobody approved it. A `partial` organ goes on beyond
    its contours. `curve_gy` is the dose to 0, 1, ... 100% of the volume.
    """

    roi: int
    structure: str
    roi_name: str
    drawn_by: str
    unchecked: bool
    partial: bool
    cm3: float
    outside_percent: float
    mean_gy: float | None
    min_gy: float | None
    max_gy: float | None
    metrics: dict[str, float | None]
    notes: list[str]
    curve_gy: list[float]

    @property
    def is_covered(self) -> bool:
        return self.outside_percent < STRAY_PERCENT
