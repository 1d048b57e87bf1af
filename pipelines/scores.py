"""Agreement between two masks on one grid."""

from __future__ import annotations

import numpy as np

from pipelines.geometry import Bools


def dice(first: Bools, second: Bools) -> float:
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0
