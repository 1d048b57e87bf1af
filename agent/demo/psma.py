"""Generated PSMA PET/CTs: the average head, with painted uptake."""

from __future__ import annotations

from typing import Any

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from scipy import ndimage

from agent.demo.phantoms import PAROTID_CENTRES, PAROTID_RADII_MM, head_ct, posture_of
from agent.dicom.write.header import item
from agent.dicom.write.synthetic import slices_of
from pipelines.imaging.geometry import Floats, index_to_patient, on_grid, transform

KG = 80
BECQUERELS = 320e6
HALF_LIFE_SECONDS = 6586.2
UPTAKE_SECONDS = 3600
BLUR_MM = 2.5
TUBARIAL_CENTRES = {"Glnd_Tubarial_L": (13, -17, 18), "Glnd_Tubarial_R": (-13, -17, 18)}


def psma_uptake(seed: int, ct: sitk.Image) -> tuple[sitk.Image, dict[str, sitk.Image]]:
    """SUVbw for the `head_ct` of a seed, and where each tubarial gland alone lifts it over 1."""
    rng = np.random.default_rng(seed)
    grid = sitk.BinShrink(ct, [3, 3, 1])
    pose = posture_of(np.random.default_rng(seed))
    places = transform(index_to_patient(grid), np.indices(grid.GetSize()).T) @ pose.T

    def painted(suv: float, centre: Any, radii_mm: Any) -> Floats:
        inside = np.linalg.norm((places - centre) / radii_mm, axis=-1) < 1
        sigmas = BLUR_MM / np.array(grid.GetSpacing())[::-1]
        return np.asarray(ndimage.gaussian_filter(suv * inside, sigmas), np.float32)

    body = 0.3 * sitk.GetArrayFromImage(grid > -400).astype(np.float32)
    glands = {
        name: painted(rng.uniform(3.5, 5), centre, rng.uniform(0.9, 1.1) * np.array([5, 7, 17]))
        for name, centre in TUBARIAL_CENTRES.items()
    }
    palate = painted(3, (0, -45, 5), (12, 8, 6))
    parotids = [painted(11, centre, PAROTID_RADII_MM) for centre in PAROTID_CENTRES.values()]
    truth = {name: sitk.Resample(on_grid(body + suv, grid), ct) > 1 for name, suv in glands.items()}
    return on_grid(np.sum([body, palate, *parotids, *glands.values()], 0), grid), truth


def pet_slices(suv: sitk.Image, tracer: str = "18F-PSMA-1007", **study: Any) -> list[Dataset]:
    becquerels_per_suv = BECQUERELS * 2 ** (-UPTAKE_SECONDS / HALF_LIFE_SECONDS) / (1000 * KG)
    injection = item(
        Radiopharmaceutical=tracer,
        RadiopharmaceuticalStartTime="080000",
        RadionuclideTotalDose=f"{BECQUERELS:.0f}",
        RadionuclideHalfLife=HALF_LIFE_SECONDS,
    )
    attributes = {
        "Units": "BQML",
        "RescaleSlope": 4,
        "DecayCorrection": "START",
        "CorrectedImage": ["DECY", "ATTN"],
        "PatientWeight": KG,
        "SeriesTime": "090000",
        "AcquisitionTime": "090000",
        "RadiopharmaceuticalInformationSequence": [injection],
    }
    return slices_of(suv * (becquerels_per_suv / 4), "PT", **attributes | study)


def pet_ct(seed: int, **study: Any) -> list[Dataset]:
    ct = head_ct(seed)
    return [*pet_slices(psma_uptake(seed, ct)[0], **study), *slices_of(ct, **study)]
