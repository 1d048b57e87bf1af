"""The plot of each gland's change in volume against the dose that it was given."""

from __future__ import annotations

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from agent.reports.cohort.table import PatientTable, has_changed
from agent.reports.cohort.trend import WINDOWS_MONTHS
from agent.reports.dose.charts import GLAND

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from pipelines.imaging.geometry import Floats

WINDOWS = {0: (0, 1.5), **WINDOWS_MONTHS, 24: (15, math.inf)}
COLOURS = {
    "Parotid": "#1b6ca8",
    "Glnd_Submand": "#d9730d",
    "Glnd_Subling": "#2a8a5c",
    "Glnd_Tubarial": "#8e3b8e",
}
MARKERS = {"MR": "o", "CT": "^"}
LEAST_PATIENTS, MOST_NOTES, PANELS_ACROSS = 5, 5, 3
MOST_SHAPES = 2000


class Change(NamedTuple):
    """One gland's, in the window of a `month`."""

    pseudonym: str
    structure: str
    modality: str
    month: int
    gy: float
    percent: float
    margin: float | None = None
    notes: Sequence[str] = ()

    @property
    def kind(self) -> str:
        return self.structure[:-2]


@dataclass(frozen=True)
class Line:
    """`covariance` is that of the intercept and the slope, and `t` makes it a 95% interval."""

    intercept: float
    slope: float
    covariance: Floats
    t: float

    def margin_at(self, gy: Floats) -> Floats:
        terms = np.array([np.ones_like(gy), gy])
        return np.asarray(self.t * np.sqrt((terms * (self.covariance @ terms)).sum(0).clip(0)))

    @property
    def slope_margin(self) -> float:
        return self.t * math.sqrt(max(self.covariance[1, 1], 0))


def changes_in(patients: Iterable[PatientTable], treatment_months: float = 0) -> list[Change]:
    """A gland counts once in a window, by the visit nearest to its month."""
    changes = []
    for patient in patients:
        found: dict[tuple[str, int], tuple[float, Change]] = {}
        for row in patient.rows:
            if not (has_changed(row) and GLAND.match(row.structure)) or (row.months or 0) <= 0:
                continue
            dose = patient.doses[row.structure]
            if dose.mean_gy is None or not dose.is_whole:
                continue
            months = (row.months or 0) - treatment_months
            month = next(month for month, (_, end) in WINDOWS.items() if months < end)
            change = Change(
                pseudonym=row.pseudonym,
                structure=row.structure,
                modality=row.modality,
                month=month,
                gy=dose.mean_gy,
                percent=row.change_percent or 0,
                margin=row.change_margin,
                notes=[note for note in dose.notes if note not in patient.course.notes],
            )
            key, off = (row.structure, month), abs(months - (month or WINDOWS[0][1]))
            if key not in found or off < found[key][0]:
                found[key] = off, change
        changes += [change for _, change in found.values()]
    return changes


def line_through(changes: Sequence[Change]) -> Line | None:
    """By least squares. A patient's glands are alike, so the errors are clustered by patient."""
    from scipy.special import stdtrit

    names, patients = np.unique([each.pseudonym for each in changes], return_inverse=True)
    terms = np.array([(1, each.gy) for each in changes])
    if len(names) < LEAST_PATIENTS or np.ptp(terms[:, 1]) < 1:
        return None
    percents, inverse = np.array([each.percent for each in changes]), np.linalg.inv(terms.T @ terms)
    fitted = inverse @ terms.T @ percents
    scores = np.zeros((len(names), 2))
    np.add.at(scores, patients, terms * (percents - terms @ fitted)[:, None])
    correction = len(names) / (len(names) - 1) * (len(changes) - 1) / (len(changes) - 2)
    covariance = correction * inverse @ scores.T @ scores @ inverse
    return Line(float(fitted[0]), float(fitted[1]), covariance, stdtrit(len(names) - 1, 0.975))


def change_by_dose(changes: Sequence[Change], treatment_months: float = 0) -> Figure:
    from matplotlib.figure import Figure

    months = sorted({each.month for each in changes})
    across = 2 if len(months) == 4 else min(len(months), PANELS_ACROSS)
    down, caption = math.ceil(len(months) / across), caption_of(changes, max(60 * across, 90))
    caption_inches = 0.16 * (caption.count("\n") + 2)
    height = 4 * down + caption_inches
    figure = Figure(figsize=(max(4.6 * across, 7), height))
    bottom = (caption_inches + 0.55) / height
    edges = {"left": 0.75 / figure.get_figwidth(), "right": 0.98, "top": 1 - 0.35 / height}
    figure.subplots_adjust(bottom=bottom, hspace=0.3, wspace=0.08, **edges)
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    since = "after treatment" if treatment_months else "after the first plan's CT"
    for axes, month in zip(panels, months, strict=False):
        draw_panel(axes, [each for each in changes if each.month == month])
        axes.set_xlim(0, 1.05 * max(1, *(each.gy for each in changes)))
        axes.set_title(f"{span_of(month)} months {since}", fontsize="medium")
    for axes in panels[len(months) :]:
        axes.remove()
    for axes in panels[::across]:
        axes.set_ylabel("Change in volume (%)")
    figure.text(0.01, 0.08 / height, caption, fontsize=8, va="bottom", parse_math=False)
    return figure


def span_of(month: int) -> str:
    start, end = WINDOWS[month]
    if not month:
        return f"Under {end:g}"
    return f"Over {start:g}" if math.isinf(end) else f"{start:g} to {end:g}"


def draw_panel(axes: Axes, changes: Sequence[Change]) -> None:
    axes.set_xlabel("Mean dose given (Gy)")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.axhline(0, c="k", lw=0.6)
    size, opacity = (5, 0.8) if len(changes) < 200 else (2.5, 0.3)
    is_crowded = len(changes) > MOST_SHAPES
    if is_crowded:  # or the SVG would be too slow to edit
        axes.set_rasterization_zorder(2.5)
    for kind, colour in COLOURS.items():
        if not (glands := [each for each in changes if each.kind == kind]):
            continue
        gy, percent, margin = np.array([(c.gy, c.percent, c.margin or np.nan) for c in glands]).T
        if not is_crowded:  # or the bars would merge, and hide the points
            # One broken line is drawn far faster than a bar for each gland.
            ends = np.c_[percent - margin, percent + margin, np.full(len(gy), np.nan)]
            axes.plot(gy.repeat(3), ends.ravel(), c=colour, lw=0.7, alpha=opacity / 2)
        for modality in sorted({each.modality for each in glands}):
            chosen = np.array([each.modality == modality for each in glands])
            marker = MARKERS.get(modality, "s")
            axes.plot(gy[chosen], percent[chosen], marker, c=colour, ms=size, alpha=opacity, mew=0)
        label, ys = f"{kind}, n = {len(glands)}", np.full(30, np.nan)
        xs = np.linspace(gy.min(), gy.max(), 30)
        if line := line_through(glands):
            ys, band = line.intercept + line.slope * xs, line.margin_at(xs)
            axes.fill_between(xs, ys - band, ys + band, color=colour, alpha=0.2, lw=0, zorder=3)
            label += f": {line.slope:.2f} ± {line.slope_margin:.2f} % per Gy"
        axes.plot(xs, ys, c=colour, lw=2, label=label, zorder=4)
    axes.legend(loc="lower left", fontsize="small", framealpha=0.8, edgecolor="none")


def caption_of(changes: Sequence[Change], width: int) -> str:
    paragraphs = [
        "Circles are from MR, triangles from CT. Bars are each change's 90% interval. Bands and ± "
        f"are the line's 95% interval, clustered by patient. A line needs "
        f"{LEAST_PATIENTS} patients."
    ]
    if max(Counter(each.month for each in changes).values()) > MOST_SHAPES:
        paragraphs.append(f"A panel with over {MOST_SHAPES:,} glands has no bars.")
    glands = {(each.pseudonym, each.structure): each.notes for each in changes}
    counts = Counter(re.sub(r"\d[\d.]*", "x", note) for notes in glands.values() for note in notes)
    for note, count in counts.most_common(MOST_NOTES):
        paragraphs.append(f"Note on the dose of {count} of {len(glands)} glands: {note}")
    if len(counts) > MOST_NOTES:
        paragraphs.append("The column dose_note has further notes.")
    return "\n".join(textwrap.fill(each, width) for each in paragraphs)
