"""Draw everything that is as dense as bone."""

import SimpleITK as sitk

from pipelines.contract import Finding, NeedsVolume, Outcome, Pipeline, Result, Scan, Structure

BONE_HU, METAL_HU = 300, 3000


def run(ct: Scan) -> Result:
    findings = []
    if sitk.GetArrayViewFromImage(ct.image).max() > METAL_HU:
        findings.append(Finding("The scan has metal, which is drawn as bone.", Outcome.HELD))
    return Result([Structure("Bones", ct.image > BONE_HU)], findings)


PIPELINE = Pipeline(
    version="1", inputs={"ct": NeedsVolume()}, draws_on="ct", run=run, structures=["Bones"]
)
