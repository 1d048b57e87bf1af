"""The dose-volume plot."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

from agent.archive.tables.dvh_types import DoseStatistics
from agent.common.escaping import printable
from agent.common.structure_names import OTHER_COLOUR, colour_of
from agent.common.structure_roles import Author

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

GLAND = re.compile(r"(Parotid|Glnd_(Submand|Subling|Tubarial))_[LR]$")
FIRST = (GLAND, re.compile(r"(SpinalCord|Brainstem)$"), re.compile("PTV"), re.compile("[CG]TV"))
MOST_CURVES = 14
ALIKE = 70  # between two colours, of 255 in each channel
SPARE_COLOURS = ("#c1272d", "#7a1f5c", "#e07b00", "#6b4226", "#1b4f72", "#5c7a1f", "#555555")


def colours_for(names: Iterable[str]) -> dict[str, Any]:
    """Each has its own, unless that is too like an earlier one's."""
    spare, taken, colours = cycle(SPARE_COLOURS), [OTHER_COLOUR], dict[str, Any]()
    for name in names:
        own = colour_of(name)
        is_clear = min(math.dist(own, other) for other in taken) > ALIKE
        colours[name] = tuple(0.85 * each / 255 for each in own) if is_clear else next(spare)
        if is_clear:
            taken.append(own)
    return colours


def place_of(name: str) -> int:
    return next((n for n, pattern in enumerate(FIRST) if pattern.match(name)), len(FIRST))


def plain_axes(figure: Figure | SubFigure, across: str, up: str) -> Axes:
    axes = figure.subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def add_key(axes: Axes, styles: Mapping[str, Mapping[str, Any]], title: str = "") -> None:
    from matplotlib.lines import Line2D

    lines = [Line2D([], [], **style) for style in styles.values()]
    key = axes.legend(
        lines, ["-"] * len(lines), title=title, title_fontsize="small", fontsize="small",
        loc="upper left", bbox_to_anchor=(1, 1), frameon=False, alignment="left",
    )  # fmt: skip
    for label, name in zip(key.get_texts(), styles, strict=True):
        label.set(text=printable(name)[:24], parse_math=False)


def dose_volume(panels: Sequence[tuple[str, Sequence[str], Sequence[DoseStatistics]]]) -> Figure:
    """A panel for each dose, with its title and notes. Glands, the cord and targets come first."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2 * len(panels)), layout="constrained")
    parts = figure.subfigures(len(panels), squeeze=False)[:, 0]
    for part, (title, notes, exposures) in zip(parts, panels, strict=True):
        axes = plain_axes(part, "Dose (Gy)", "Volume (%)")
        axes.set_title(printable(title), parse_math=False)
        if notes:
            caption = textwrap.fill(printable(" ".join(notes)), 110)
            part.supxlabel(caption, fontsize=8, parse_math=False)
        names = sorted(dict.fromkeys(e.structure for e in exposures if e.curve_gy), key=place_of)
        colours = colours_for(names[:MOST_CURVES])
        drawn = [each for each in exposures if each.structure in colours and each.curve_gy]
        for each in drawn:
            dashes = "-" if each.drawn_by == Author.CLINICIAN else "--"
            axes.plot([*each.curve_gy, 0], [*range(101), 100], dashes, c=colours[each.structure])
        axes.set(xlim=(0, None), ylim=(0, 102))
        authors = {
            e.drawn_by: {"c": "k", "ls": "-" if e.drawn_by == Author.CLINICIAN else "--"}
            for e in drawn
        }
        styles = {name: {"c": colour, "lw": 4} for name, colour in colours.items()}
        more = f"{len(colours)} of {len(names)} structures" if len(names) > len(colours) else ""
        if drawn:
            add_key(
                axes, styles | {f"drawn by {who}": authors[who] for who in sorted(authors)}, more
            )
    return figure
