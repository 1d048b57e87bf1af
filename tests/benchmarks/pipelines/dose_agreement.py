"""How far the node's contours are from the clinics' in mean dose, on OpenKBP's validation patients.

Each patient's CT, contours and planned dose are sent to a site, whose `agreement` has the figure.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import SimpleITK as sitk

from agent.common.logs import configure_logging
from agent.demo.doses import rtdose, rtplan
from agent.demo.tour import CONTOURD
from agent.demo.tps import draw_structures
from agent.dicom.write.synthetic import new_study, slices_of
from agent.training.folder_cases import case_folders
from tests.support import DATA
from tests.support.patients.doses import take
from tests.support.site import Site

ORGANS = ("Parotid_L", "Parotid_R", "Bone_Mandible", "Brainstem", "SpinalCord")


def treatment(folder):
    study = new_study(folder.name)
    scan = slices_of(sitk.ReadImage(folder / "ct.nii.gz"), **study)
    paths = {name: folder / f"{name}.nii.gz" for name in ORGANS}
    masks = {name: sitk.ReadImage(path) > 0 for name, path in paths.items() if path.exists()}
    gy = sitk.ReadImage(folder / "dose_cgy.nii.gz", sitk.sitkFloat32) / 100
    return *scan, draw_structures(masks, scan), rtdose(gy, rtplan(**study))


if __name__ == "__main__":
    configure_logging(50)
    patients = case_folders(DATA / "openkbp" / "validation")
    with TemporaryDirectory() as scratch:
        site = Site(Path(scratch))
        site.configure(pipeline="ct")
        for folder in patients[: int(sys.argv[1])] if sys.argv[1:] else patients:
            take(site, *treatment(folder))
        subprocess.run([*CONTOURD, "agreement"], cwd=scratch, check=True)
