"""Agreement between two masks on one grid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy.spatial import KDTree
from skimage.measure import find_contours

from pipelines.imaging.geometry import (
    Bools,
    Floats,
    bounding_box,
    index_to_patient,
    transform,
    volume_cm3,
    voxels,
)


@dataclass(frozen=True)
class Agreement:
    """Distances run between the faces of the voxels, weighted by their areas.

    The mean and the surface Dice pool both surfaces. HD95 and the largest distance are the greater
    of the two directions'.
    """

    dice: float
    jaccard: float
    reference_cm3: float
    test_cm3: float
    volume_difference_percent: float
    mean_distance_mm: float
    hd95_mm: float
    largest_distance_mm: float
    surface_dice: float
    added_path_mm: float


def dice(first: Bools, second: Bools) -> float:
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0


def surface(mask: sitk.Image) -> tuple[Floats, Floats]:
    """The centre and area of each face between the mask and what is outside it."""
    padded = np.pad(voxels(mask), 1).T
    affine = index_to_patient(mask)
    centres, areas = [], []
    for axis, step in enumerate(np.eye(3)):
        faces = np.argwhere(np.diff(padded, axis=axis)) - 1 + step / 2
        sides = np.delete(affine[:3, :3].T, axis, 0)
        centres.append(transform(affine, faces))
        areas.append(np.full(len(faces), np.linalg.norm(np.cross(*sides))))
    return np.concatenate(centres), np.concatenate(areas)


def outline(plane: Bools, pixel_mm: Floats) -> tuple[Floats, Floats]:
    """The middle and length of each step around a slice's shapes."""
    rings = [ring * pixel_mm for ring in find_contours(np.pad(plane, 1), 0.5)] or [np.empty((0, 2))]
    starts, ends = (np.concatenate([r[part] for r in rings]) for part in (np.s_[:-1], np.s_[1:]))
    return (starts + ends) / 2, np.linalg.norm(ends - starts, axis=1)


def added_path_mm(reference: sitk.Image, test: sitk.Image, tolerance_mm: float) -> float:
    """How much outline one must draw, slice by slice, to turn the test into the reference."""
    pixel_mm = np.array(reference.GetSpacing()[1::-1])
    added = 0.0
    for wanted, given in zip(voxels(reference), voxels(test), strict=True):
        middles, lengths = outline(wanted, pixel_mm)
        distances = KDTree(outline(given, pixel_mm)[0]).query(middles)[0]
        added += lengths[distances > tolerance_mm + 1e-6].sum()
    return float(added)


def compare(reference: sitk.Image, test: sitk.Image, tolerance_mm: float = 2) -> Agreement:
    """Neither mask may be empty."""
    box = bounding_box(reference | test)
    reference, test = reference[box], test[box]
    reference_faces, reference_areas = surface(reference)
    test_faces, test_areas = surface(test)
    there = KDTree(test_faces).query(reference_faces)[0]
    back = KDTree(reference_faces).query(test_faces)[0]
    distances = np.concatenate([there, back])
    areas = np.concatenate([reference_areas, test_areas])
    overlap = dice(voxels(reference), voxels(test))
    return Agreement(
        dice=overlap,
        jaccard=overlap / (2 - overlap),
        reference_cm3=volume_cm3(reference),
        test_cm3=volume_cm3(test),
        volume_difference_percent=100 * (volume_cm3(test) / volume_cm3(reference) - 1),
        mean_distance_mm=float(np.average(distances, weights=areas)),
        hd95_mm=max(
            float(np.quantile(lengths, 0.95, weights=weights, method="inverted_cdf"))
            for lengths, weights in ((there, reference_areas), (back, test_areas))
        ),
        largest_distance_mm=float(distances.max()),
        surface_dice=float(np.average(distances <= tolerance_mm + 1e-6, weights=areas)),
        added_path_mm=added_path_mm(reference, test, tolerance_mm),
    )
