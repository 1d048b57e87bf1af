"""Find the tubarial glands on a PSMA PET. A watershed parts their uptake from their neighbours'."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from skimage.morphology import h_maxima
from skimage.segmentation import watershed

from pipelines.contract import Code, Finding, InputError, Outcome, Result, Scan, Structure
from pipelines.ct.anatomy import NO_PAROTIDS
from pipelines.ct.predict import Prediction
from pipelines.ct.settings import PAROTIDS
from pipelines.digits import beside
from pipelines.imaging.fields import Volume
from pipelines.imaging.geometry import (
    Bools,
    Floats,
    bounding_box,
    centroid,
    cuboid,
    on_grid,
    overlap,
    volume_cm3,
    voxels,
)
from pipelines.imaging.morphology import drop_islands
from pipelines.quality import hold
from pipelines.tubarial import PLAUSIBLE_CM3, TUBARIALS

PAPER_SUV = 1.0
SMOOTHING_MM = 1.5
LEAST_HILL_SUV = 0.1  # a lower bump is noise on another hill's side
# All from between the parotids, towards the left, the back and the head.
SEARCHED_MM = np.array([(-80, -80, -55), (80, 40, 75)])
NASOPHARYNX_MM = np.array([(-27, -38, -20), (27, 10, 55)])
GLAND_MM = np.array([(-40, -50, -45), (40, 20, 68)])
MIDLINE_MM = 7
PALATE_FROM_MM = -28  # on the midline, uptake in front of this is the soft palate's
LEAST_PAROTID_SUV = 2
MOST_APART_MM = 10
ADVICE = "Try the pipeline psma-labels-relative, whose threshold is a share of each gland's peak."


def label(pet: Scan, ct: sitk.Image, found: Prediction, share_of_peak: float | None) -> Result:
    if pet.facts.get("tracer") == "FDG":
        raise InputError("The tracer is FDG, which does not mark the tubarial glands.")
    if found.midpoint is None or not all(volume_cm3(found.masks[name]) for name in PAROTIDS):
        return Result(findings=[NO_PAROTIDS])
    box = overlap(ct, found.midpoint + cuboid(*SEARCHED_MM))
    assert box is not None
    uptake = sitk.Resample(pet.image, ct[box], interpolator=sitk.sitkLinear)
    near = {name: mask[box] for name, mask in found.masks_on(ct).items()}
    organs = {name: mask for name, mask in near.items() if volume_cm3(mask)}
    if objection := why_not_psma(uptake, organs):
        return Result(findings=[Finding(objection, Outcome.SKIPPED, Code.NOTHING_DRAWN)])
    volume = Volume.of(uptake)
    places = head_coordinates(volume, found)
    suv = volume.values[0].numpy()
    scanned = Volume.of(pet.image).covers(volume.points()).numpy()
    hills = tubarial_hills(volume.blurred(SMOOTHING_MM).values[0].numpy(), places)
    left = places[..., 0] > valley(suv, hills, places[..., 0])
    structures = []
    findings = list(doubts(pet, uptake, organs))
    for name, side in zip(TUBARIALS, (hills & left, hills & ~left), strict=True):
        peak = float(suv.max(where=side, initial=0))
        threshold = peak * share_of_peak if share_of_peak else PAPER_SUV
        gland = drop_islands(ndimage.binary_fill_holes(side & (suv > threshold)))
        mask = np.zeros(ct.GetSize()[::-1], bool)
        mask[box[::-1]] = gland
        cut = bool((ndimage.binary_dilation(gland) & ~scanned).any())
        structures.append(
            Structure(name, on_grid(mask, ct), main=True, cut=cut, plausible_cm3=PLAUSIBLE_CM3)
        )
        note = f"{name} peaks at SUVbw {peak:.1f}, and its threshold is {threshold:.1f}."
        findings.append(Finding(note, structures=(name,)))
        if (ndimage.binary_dilation(gland) & ~within(places, GLAND_MM)).any():
            message = f"{name} extends beyond the nasopharynx."
            if not share_of_peak:
                message += f" {ADVICE}"
            findings.append(hold(Code.IMPLAUSIBLE, message, name))
    return Result(structures, findings, overlays={"SUVbw over 1": uptake > PAPER_SUV})


def head_coordinates(volume: Volume, found: Prediction) -> Floats:
    """Each voxel's place, in axes that turn with the line between the parotids."""
    left, right = (centroid(found.masks[name]) for name in PAROTIDS)
    across = (left - right) / np.linalg.norm(left - right)
    back = np.cross([0, 0, 1], across)
    back /= np.linalg.norm(back)
    axes = np.column_stack([across, back, np.cross(across, back)])
    return np.asarray((volume.points().numpy() - found.midpoint) @ axes, np.float32)


def within(places: Floats, box: Floats) -> Bools:
    return np.asarray(((places >= box[0]) & (places <= box[1])).all(-1))


def tubarial_hills(smooth: Floats, places: Floats) -> Bools:
    """All that slopes up to a top in the wall of the nasopharynx, and not to another gland's."""
    tops, _ = ndimage.label(h_maxima(smooth, LEAST_HILL_SUV), np.ones((3, 3, 3)))
    palate = (np.abs(places[..., 0]) < MIDLINE_MM) & (places[..., 1] < PALATE_FROM_MM)
    tubarial_tops = np.setdiff1d(
        tops[within(places, NASOPHARYNX_MM) & ~palate & (smooth > PAPER_SUV)], 0
    )
    return np.isin(watershed(-smooth, tops), tubarial_tops) & within(places, GLAND_MM)


def valley(suv: Floats, hills: Bools, leftward: Floats) -> float:
    """Where the uptake dips between the two glands, or else the midline."""
    steps = np.arange(-MIDLINE_MM, MIDLINE_MM + 1)
    ridge = [suv.max(where=hills & (np.abs(leftward - x) < 1), initial=0) for x in steps]
    lowest = steps[np.isclose(ridge, min(ridge))]
    return 0.0 if np.abs(lowest).min() == MIDLINE_MM else float(np.median(lowest))


def mean_in(uptake: sitk.Image, mask: sitk.Image) -> float:
    return float(sitk.GetArrayViewFromImage(uptake)[voxels(mask)].mean())


def why_not_psma(uptake: sitk.Image, organs: Mapping[str, sitk.Image]) -> str | None:
    """Headers often name the wrong tracer. PSMA fills the parotids, and spares the brain."""
    parotid = max(mean_in(uptake, organs[name]) for name in PAROTIDS)
    if "Brainstem" in organs and mean_in(uptake, organs["Brainstem"]) > parotid:
        return (
            "The brainstem takes up more than the parotids, as with FDG. This is not a PSMA scan."
        )
    if parotid < LEAST_PAROTID_SUV:
        return (
            f"The parotids have a mean SUVbw of {parotid:.1f}. The PET misses the head, is not "
            "aligned with its CT, or is not a PSMA scan."
        )
    return None


def doubts(pet: Scan, uptake: sitk.Image, organs: Mapping[str, sitk.Image]) -> Iterator[Finding]:
    if pet.facts.get("tracer") != "PSMA":
        yield hold(Code.UNUSUAL_INPUT, "The headers do not name a PSMA tracer.")
    shifts = []
    for name in PAROTIDS:
        near = bounding_box(organs[name], margin=12)
        hot = uptake[near] > 0.4 * float(sitk.GetArrayViewFromImage(uptake)[near[::-1]].max())
        if volume_cm3(hot):
            shifts.append(
                centroid(on_grid(drop_islands(voxels(hot)), hot)) - centroid(organs[name])
            )
    if (apart := np.linalg.norm(np.mean(shifts, 0))) > MOST_APART_MM:
        distance = beside(float(apart), MOST_APART_MM)
        moved = f"The parotids' uptake lies {distance} mm from them: the head may have moved."
        yield hold(Code.POOR_MATCH, moved)
