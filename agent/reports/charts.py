"""Line charts, in the structures' own colours."""

from __future__ import annotations

import threading
from base64 import b64encode
from collections.abc import Mapping
from io import BytesIO
from itertools import cycle
from typing import TYPE_CHECKING, Any

from agent.common.structure_names import colour_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Lines = Mapping[str, Mapping[Any, float]]
MATPLOTLIB_LOCK = threading.Lock()  # matplotlib is not safe across threads
TISSUE_TINTS = ("#c99700", "#4d8dff", "#2aa876")


def line_chart(lines: Lines, across: str, up: str, width: float = 7, marker: str = "o") -> Figure:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, 1 + 0.35 * width), layout="constrained")
    axes = figure.subplots()
    for name, line in lines.items():
        colour = tuple(0.85 * channel / 255 for channel in colour_of(name))
        axes.plot(list(line), list(line.values()), marker=marker, color=colour, label=name)
    axes.set(xlabel=across, ylabel=up)
    axes.set_ylim(min(0, 1.3 * axes.dataLim.y0), 1.08 * max(axes.dataLim.y1, 1))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def with_key(figure: Figure, columns: int = 4) -> Figure:
    figure.legend(loc="outside lower center", ncols=columns, frameon=False, columnspacing=1)
    return figure


def curves(lines: Lines) -> Figure:
    """Enhancement curves. Tissues that are not structures take their colours in the preview."""
    figure = line_chart(lines, "Seconds", "Enhancement", width=4.2, marker="")
    tissues = (line for line in figure.axes[0].lines if str(line.get_label()).islower())
    for line, tint in zip(tissues, cycle(TISSUE_TINTS)):
        line.set_color(tint)
    return with_key(figure)


def embedded(figure: Figure) -> str:
    buffer = BytesIO()
    with MATPLOTLIB_LOCK:
        figure.savefig(buffer, format="svg", transparent=True)
    return f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
