"""Dose-volume figures beside dicompyler-core: speed, and accuracy on the analytic cases."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom.dicomio
import SimpleITK as sitk

from agent.demo.doses import neck_dose, rtdose, rtplan
from agent.dicom.write.header import item
from agent.dicom.write.synthetic import new_study
from agent.reports.dose.dvh import USUAL
from agent.tools.doses import Dosing
from pipelines.imaging.geometry import upright
from tests.benchmarks import beside, median_seconds
from tests.support import DATA
from tests.support.patients.doses import circle, outlined
from tests.support.patients.scans import save

pydicom.dicomio.read_file = pydicom.dcmread  # which it imports, and pydicom 3 no longer has
from dicompylercore import dvhcalc  # noqa: E402

# Radii in mm, of organs from a lens to a brain, and of targets.
RADII = (
    4,
    4,
    4,
    4,
    5,
    6,
    6,
    8,
    8,
    9,
    9,
    12,
    12,
    13,
    13,
    14,
    16,
    18,
    19,
    19,
    20,
    24,
    26,
    30,
    35,
    40,
)
LARGE = (48, 55, 68)
SETTINGS = {
    "by default": {},
    "within each structure's extents": {"use_structure_extents": True},
}
FINE = {"interpolation_resolution": 0.5, "interpolation_segments_between_planes": 2}


def write_case(folder):
    """29 balls and a body on 2 mm slices, and a grid of 2 mm."""
    study, rng, rois = new_study("B"), np.random.default_rng(0), {}
    slices = np.arange(-110, 101, 2.0)
    for number, radius in enumerate((*RADII, *LARGE)):
        x, y, z = rng.uniform(-1, 1, 3) * (90 - radius)
        near = slices[np.abs(slices - z) < radius]
        rois[f"Ball{number}"] = [
            circle(x, y, h, r := np.sqrt(radius**2 - (h - z) ** 2), int(4 * r) + 8) for h in near
        ]
    rois["External"] = [circle(0, 0, z, 125, 500) for z in slices]
    drawn = outlined(study, **rois)
    drawn.RTROIObservationsSequence = [
        item(ReferencedROINumber=n + 1, RTROIInterpretedType="") for n in range(len(rois))
    ]
    grid = upright(np.zeros((115, 145, 150), np.float32), (2, 2, 2), (-150, -150, -120))
    return save([drawn, rtdose(sitk.Resample(neck_dose(), grid), rtplan(**study))], folder)


def ours(*files):
    dosing = Dosing({}, USUAL)
    rows = [row.flat() for course in dosing.gather(files) for row in dosing.rows_of(course)]
    return np.array([[row[key] for key in ("mean_gy", "d95_gy", "d5_gy")] for row in rows])


def theirs(*files, **settings):
    """The files are read once."""
    drawn, dose = map(pydicom.dcmread, files)
    numbers = [r.ReferencedROINumber for r in drawn.ROIContourSequence if "ContourSequence" in r]
    found = [dvhcalc.get_dvh(drawn, dose, number, **settings) for number in numbers]
    return np.array([[h.mean, h.D95.value, h.D5.value] for h in found if h.volume])


def analytic_cases():
    """Both gradients are 1 Gy/mm, with 16 Gy in the middle of a ball of 12 mm radius.

    A ball's hottest 5% lie beyond 0.7293 of its radius. The cone is 24 mm high, with its base at 28
    Gy, so the share above a dose is 1 - ((dose - 4) / 24) ** 3.
    """
    shapes = DATA / "rtstruct-exports" / "pinnacle9-analytic"
    ball, cone = 16 + 12 * 0.7293 * np.array([0, -1, 1]), 4 + 24 * np.cbrt([0.75**3, 0.05, 0.95])
    for shape, gradient, exact in (
        *((f"Sphere_{mm}_0", way, ball) for mm in (10, 30) for way in ("AntPost", "SupInf")),
        ("Sphere_30_X15Z15", "AntPost", ball + 1.5),
        ("RtCone_30_0", "AntPost", cone),
    ):
        dose = DATA / "analytic-dose" / f"Linear_{gradient}_2mm_Aligned.dcm"
        yield (shapes / f"{shape}.dcm", dose), exact


def worst_error(way, **settings):
    errors = (np.abs(way(*files, **settings)[-1] / exact - 1) for files, exact in analytic_cases())
    return f"{max(map(max, errors)):.1%}"


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        files = write_case(Path(folder))
        found, seconds = ours(*files), median_seconds(lambda: ours(*files))
        for name, settings in SETTINGS.items():
            start = time.perf_counter()
            apart = np.abs(theirs(*files, **settings) - found)[:, 0].max()
            took, said = time.perf_counter() - start, f"Mean doses are within {apart:.2f} Gy."
            beside(f"{len(found)} structures", seconds, f"dicompyler-core {name}", took, said)
    print(
        f"Worst error of mean, D95 and D5 on the analytic cases: {worst_error(ours)}. "
        f"dicompyler-core: {worst_error(theirs)}, or {worst_error(theirs, **FINE)} at 0.5 mm."
    )
