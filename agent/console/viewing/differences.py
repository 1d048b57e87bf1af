"""A clinician's contours beside the node's, and where the two lie farthest apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from agent.console.viewing.shapes import Shape
from agent.console.viewing.stored_scan import StoredScan
from agent.dicom.structures.rois import Roi
from agent.dicom.write.read_back import points_in
from agent.reports.agreement.scoring import scored_part
from pipelines.imaging.geometry import Floats, bounding_box, index_to_patient, transform, voxels


@dataclass(frozen=True)
class Difference:
    """The clinician's contour, and the `place` in the patient where the node's is `mm` from it."""

    clinician_shape: Shape
    place: Floats | None = None
    mm: float = 0


def difference(
    name: str, clinician_roi: Roi, contours: Mapping[int, Sequence[memoryview]], scan: StoredScan
) -> Difference:
    """Compare the masks that were scored. The place is a voxel that only one has, if any."""
    from scipy.spatial import KDTree  # slow to import

    from pipelines.imaging.scores import surface

    outlines = [points_in(each) for on_slice in contours.values() for each in on_slice]
    grid = scan.grid_around(np.concatenate([*outlines, *clinician_roi.planes]))
    clinician_mask = clinician_roi.rasterise(grid).mask
    found = Difference(Shape.of_mask(clinician_mask, scan))
    if not (outlines and found.clinician_shape.slices):
        return found
    node_mask = scored_part(
        name, clinician_mask, Roi(name, None, "", outlines, exact=True).rasterise(grid).mask
    )
    box = bounding_box(clinician_mask | node_mask)
    masks: list[sitk.Image] = [clinician_mask[box], node_mask[box]]
    for one, other in (masks, masks[::-1]):
        beyond = np.argwhere(voxels(one) > voxels(other))
        if len(beyond):
            points = transform(index_to_patient(one), beyond[:, ::-1])
            distances = KDTree(surface(other)[0]).query(points)[0]
            farthest = np.flatnonzero(distances > distances.max() - 1e-3)
            if distances.max() > found.mm:
                place = points[farthest[len(farthest) // 2]]
                found = Difference(found.clinician_shape, place, float(distances.max()))
    return found
