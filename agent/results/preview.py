"""A picture of a result: three axial slices, a coronal and a sagittal one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from io import BytesIO
from itertools import cycle, permutations

import numpy as np
import SimpleITK as sitk
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from agent import NOTICE
from agent.archive.tables.json_types import StructureSummary
from agent.common.structure_names import shade_of
from agent.dicom.write.header import Origin
from agent.reports.listings.jobs import volume_of
from pipelines.contract import Result, Scan
from pipelines.imaging.geometry import (
    Floats,
    centroid,
    corners,
    cropped,
    to_index,
    volume_cm3,
    voxels,
)

CT_WINDOW = (-180, 260)
PIXELS = 320
MARGIN = (2, 2, 2)
KEY_ROWS = 9  # at full size
TINTS = ("#ffd23f", "#4d8dff", "#3ecf8e")
# Each view's directions to the right and down the page, in LPS, and the letters at its sides.
VIEWS = {
    "axial": ((1, 0, 0), (0, 1, 0), "RL"),
    "coronal": ((1, 0, 0), (0, 0, -1), "RL"),
    "sagittal": ((0, 1, 0), (0, 0, -1), "AP"),
}


@rc_context({"text.parse_math": False})  # a name may have dollar signs
def draw_preview(
    scan: Scan,
    masks: Mapping[str, sitk.Image],
    structures: Sequence[StructureSummary],
    origin: Origin,
    result: Result,
) -> bytes:
    tints = dict(zip(result.overlays, cycle(TINTS)))
    shown = [each for each in structures if volume_cm3(masks[each.name])]
    crops = {e.name: sitk.ConstantPad(cropped(masks[e.name]), MARGIN, MARGIN) for e in shown}
    framed = [crops[each.name] for each in shown if each.is_compact] or list(crops.values())
    reach = np.concatenate([corners(crop) for crop in framed])
    middle = (reach.min(0) + reach.max(0)) / 2
    width = max(np.ptp(reach, axis=0).max() + 50, 160)
    first = framed[0]
    focus = centroid(first)
    gap = np.ptp(corners(first)[:, 2]) / 4
    cuts = [
        *(("axial", [*middle[:2], focus[2] + step * gap]) for step in (1, 0, -1)),
        ("coronal", [middle[0], focus[1], middle[2]]),
        ("sagittal", [focus[0], *middle[1:]]),
    ]
    grids = [view_grid(view, np.array(centre), width, scan.image) for view, centre in cuts]
    planes = [cut_through(scan.image, grid, np.nan) for grid in grids]
    is_ct = scan.facts.get("modality") == "CT"
    window = CT_WINDOW if is_ct else mr_window(planes, scan.image, first)

    figure = Figure(figsize=(10.5, 7), facecolor="black")
    panels = figure.subplots(2, 3).ravel()
    figure.subplots_adjust(0, 0, 1, 1, 0.01, 0.01)
    for panel, (view, _), grid, plane in zip(panels, cuts, grids, planes, strict=False):
        panel.imshow(plane, cmap="gray", vmin=window[0], vmax=window[1])
        if view != "sagittal":
            for name, overlay in result.overlays.items():
                opacity = 0.3 * cut_through(overlay, grid, 0)
                panel.imshow(opacity, cmap=ListedColormap([tints[name]]), alpha=opacity)
        for structure in reversed(shown):  # so that a union does not hide its organs
            crop = crops[structure.name]
            if not is_crossed(crop, grid):
                continue
            inside = cut_through(crop, grid, 0)
            if inside.max() > 0.5:
                panel.contour(inside, [0.5], colors=[structure.shade], linewidths=1.1)
        for x, letter in zip((0.02, 0.95), VIEWS[view][2], strict=True):
            panel.text(x, 0.5, letter, color="white", transform=panel.transAxes)
        panel.text(0.02, 0.95, view, color="silver", size=9, transform=panel.transAxes)
    add_key(panels[-1], structures, origin)
    if result.curves:
        add_chart(panels[-1].inset_axes((0.15, 0.3, 0.82, 0.55)), result.curves, tints)
    for panel in panels:
        panel.set_axis_off()
    picture = BytesIO()
    figure.savefig(picture, format="png", dpi=100, pil_kwargs={"compress_level": 3})
    return picture.getvalue()


def mr_window(planes: Sequence[Floats], image: sitk.Image, crop: sitk.Image) -> tuple[float, float]:
    """Fat near a coil must not leave the structure itself black."""
    inside = sitk.GetArrayFromImage(sitk.Resample(image, crop))[voxels(crop)]
    return 0, float(min(np.nanpercentile(planes, 99.5), 2.2 * np.median(inside)))


def view_grid(view: str, centre: Floats, width_mm: float, scan: sitk.Image) -> sitk.Image:
    """Along the scan's own axes, so that an oblique slab fills the picture."""
    axes = np.reshape(scan.GetDirection(), (3, 3))
    nearest = max(permutations(range(3)), key=lambda order: np.abs(axes[:, order]).trace())
    axes = axes[:, nearest] * np.sign(axes[:, nearest].diagonal())
    right, down = np.array(VIEWS[view][:2], float) @ axes.T
    grid = sitk.Image([PIXELS, PIXELS, 1], sitk.sitkUInt8)
    grid.SetSpacing([width_mm / PIXELS] * 3)
    grid.SetOrigin((centre - (right + down) * width_mm / 2).tolist())
    grid.SetDirection(np.column_stack([right, down, np.cross(right, down)]).ravel().tolist())
    return grid


def is_crossed(crop: sitk.Image, grid: sitk.Image) -> bool:
    depths = to_index(grid, corners(crop))[:, 2]
    return bool(depths.min() <= 0 <= depths.max())


def cut_through(image: sitk.Image, grid: sitk.Image, outside: float) -> Floats:
    plane = sitk.Resample(image, grid, defaultPixelValue=outside, outputPixelType=sitk.sitkFloat32)
    return np.asarray(sitk.GetArrayFromImage(plane)[0])


def add_key(panel: Axes, structures: Sequence[StructureSummary], origin: Origin) -> None:
    lines = [Line2D([], [], color=structure.shade, linewidth=3) for structure in structures]
    labels = [f"{structure.label()}  {volume_of(structure)}" for structure in structures]
    size, columns = (11, 1) if len(lines) <= KEY_ROWS else (6, 2)
    panel.legend(
        lines,
        labels,
        loc="upper left",
        frameon=False,
        labelcolor="white",
        fontsize=size,
        ncols=columns,
    )
    notice = NOTICE.replace(". ", ".\n")
    caption = "\n".join([f"{origin.algorithm} {origin.version}", *origin.models, notice])
    panel.text(0.04, 0.04, caption, color="silver", size=8.5, transform=panel.transAxes)


def add_chart(
    chart: Axes, curves: Mapping[str, Mapping[float, float]], tints: Mapping[str, str]
) -> None:
    for name, curve in curves.items():
        chart.plot(
            list(curve), list(curve.values()), color=tints.get(name, shade_of(name)), label=name
        )
    chart.set_facecolor("black")
    chart.spines[["left", "bottom"]].set_color("silver")
    chart.tick_params(colors="silver", labelsize=8)
    chart.set_xlabel("seconds", color="silver", size=8, labelpad=1)
    chart.legend(frameon=False, labelcolor="white", fontsize=8, loc="upper right", ncols=2)
    chart.margins(y=0.2)
