"""A CT's job at the usual size, at ten times its length, and with fine voxels."""

import SimpleITK as sitk

from agent.dicom.write.synthetic import new_study, slices_of
from tests.benchmarks._jobs import planning_ct, time_job_alone

if __name__ == "__main__":
    for count in (150, 1500):
        time_job_alone(f"512 x 512 x {count}", slices_of(planning_ct(count), **new_study("B")))
    usual = planning_ct(120)
    fine = sitk.Resample(
        usual,
        (1024, 1024, 298),
        outputOrigin=usual.GetOrigin(),
        outputSpacing=(0.499, 0.499, 1),
    )
    time_job_alone("1,024 x 1,024 x 298, 1 mm apart", slices_of(fine, **new_study("B")))
