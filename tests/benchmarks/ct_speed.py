import SimpleITK as sitk

from agent.demo.phantoms import head_ct
from agent.demo.scanner import new_study, slices_of
from tests.benchmarks._jobs import report_job

if __name__ == "__main__":
    head = head_ct(pixel_mm=1, z_mm=(-120, 105))
    scan = sitk.ConstantPad(head, (111, 111, 60), (111, 111, 0), -1000)
    scan[111:-111, 111:-111, :60] = sitk.JoinSeries([head[:, :, 0]] * 60)
    report_job(
        "A generated CT of {} x {} x {}".format(*scan.GetSize()), slices_of(scan, **new_study("B"))
    )
