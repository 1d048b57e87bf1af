"""Dose figures beside Eclipse's own DVH, for the breast plan in dicompyler-core's sources."""

import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydicom import dcmread

from agent.reports.dose.dvh import USUAL
from agent.tools.doses import Dosing

PACKAGE = "dicompyler-core"


def fetch(folder):
    download = "download", "-q", "--no-deps", "--no-binary", PACKAGE, f"{PACKAGE}==0.5.6"
    subprocess.run([sys.executable, "-m", "pip", *download, "-d", folder], check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")


def eclipses(dose, structures):
    """Each ROI's volume, mean, D95 and D5, from the cumulative histogram in the RTDOSE."""
    names = {roi.ROINumber: roi.ROIName for roi in structures.StructureSetROISequence}
    for dvh in dose.DVHSequence:
        widths, cm3 = np.array(dvh.DVHData, float).reshape(-1, 2).T
        widths *= float(dvh.DVHDoseScaling)
        edges, shares = np.append(0, widths.cumsum()), np.append(cm3, 0) / cm3[0]
        mean = -np.diff(shares) @ (edges[:-1] + widths / 2)
        d95, d5 = np.interp([-0.95, -0.05], -shares, edges)
        yield names[dvh.DVHReferencedROISequence[0].ReferencedROINumber], (cm3[0], mean, d95, d5)


def compare(folder):
    files = [next(folder.rglob(f"{name}.dcm")) for name in ("rtdose", "rtss", "rtplan")]
    dosing = Dosing({}, USUAL)
    rows = [row.flat() for dose in dosing.gather(files) for row in dosing.rows_of(dose)]
    found = {row["roi_name"]: row for row in rows}
    print("contourd / Eclipse: cm3, mean, D95 and D5 in Gy")
    for name, figures in eclipses(*map(dcmread, files[:2])):
        own = (found[name][key] for key in ("cm3", "mean_gy", "d95_gy", "d5_gy"))
        print(f"{name:16}", *(f"{a:9.2f} /{b:9.2f}" for a, b in zip(own, figures, strict=True)))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        fetch(Path(scratch))
        compare(Path(scratch))
