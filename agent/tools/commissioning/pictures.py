"""A clinician's contour and a model's, on the axial slice where they differ most, and upright."""

from __future__ import annotations

from base64 import b64encode
from io import BytesIO

import numpy as np
import SimpleITK as sitk
from matplotlib import colormaps
from matplotlib.figure import Figure

from agent.reports.agreement.commissioning_files import CLINICIANS_TINT, MODELS_TINT
from agent.reports.agreement.scoring import is_tube, scored_part
from agent.results.preview import CT_WINDOW, VIEWS, cut_through, mr_window, view_grid
from pipelines.imaging.geometry import (
    centroid,
    corners,
    cropped,
    cuboid,
    in_one_box,
    overlap,
    voxels,
)

MARGIN = (2, 2, 2)
MARGIN_MM = 30
LEAST_MM = 90
GREYS = colormaps["gray"].with_extremes(bad="black")
BONE_WINDOW = (-400, 1400)


def picture_of(
    name: str, scan: sitk.Image, is_ct: bool, clinician_mask: sitk.Image, model_mask: sitk.Image
) -> str:
    """A JPEG in base 64, with no text but the sides.

    The clinician's outline is dashed, as in the console's viewer.
    """
    crops = [
        sitk.ConstantPad(cropped(each), MARGIN, MARGIN) for each in (clinician_mask, model_mask)
    ]
    clinician_crop, model_crop = in_one_box(*crops)
    part = scored_part(name, clinician_crop, model_crop)
    one = voxels(clinician_crop)
    other = voxels(part)
    either = clinician_crop | part
    is_shared = one.any((1, 2)) & other.any((1, 2))
    is_drawn = voxels(either).any((1, 2))
    worst = np.lexsort([(one ^ other).sum((1, 2)), is_shared, is_drawn])[-1]
    focus = centroid(either[:, :, int(worst) : int(worst) + 1])
    reach = corners(cropped(either))
    middle = (reach.min(0) + reach.max(0)) / 2
    spans = np.ptp(reach, axis=0)
    upright = ("coronal", [middle[0], focus[1], middle[2]])
    if is_tube(name):
        upright = ("sagittal", [centroid(either)[0], *middle[1:]])
        near = cuboid(reach.min(0) - LEAST_MM / 2, reach.max(0) + LEAST_MM / 2)
        scan = scan[overlap(scan, near) or np.s_[:, :, :]]  # or it would show the face's profile
    cuts = ("axial", [*middle[:2], focus[2]], spans[:2].max()), (*upright, spans.max())

    window = BONE_WINDOW if name.startswith(("Bone", "Cochlea")) else CT_WINDOW
    figure = Figure(figsize=(6.4, 3.2), facecolor="black")
    figure.subplots_adjust(0, 0, 1, 1, 0.01, 0)
    for panel, (view, centre, span) in zip(figure.subplots(1, 2), cuts, strict=True):
        grid = view_grid(view, np.array(centre), max(span + MARGIN_MM, LEAST_MM), scan)
        plane = cut_through(scan, grid, np.nan)
        low, high = window if is_ct else mr_window([plane], scan, crops[0])
        panel.imshow(plane, cmap=GREYS, vmin=low, vmax=high)
        for mask, tint, line in (
            (model_crop, MODELS_TINT, "-"),
            (clinician_crop, CLINICIANS_TINT, "--"),
        ):
            inside = cut_through(mask, grid, 0)
            if inside.max() > 0.5:
                panel.contour(inside, [0.5], colors=[tint], linewidths=2.2, linestyles=line)
        for x, letter in zip((0.02, 0.93), VIEWS[view][2], strict=True):
            panel.text(x, 0.5, letter, color="white", size=13, transform=panel.transAxes)
        panel.set_axis_off()
    jpeg = BytesIO()
    figure.savefig(jpeg, format="jpg", dpi=100, pil_kwargs={"quality": 85})
    return b64encode(jpeg.getvalue()).decode()
