from agent.demo.scanner import new_study, slices_of
from tests.benchmarks._jobs import planning_ct, report_job

if __name__ == "__main__":
    scan = planning_ct()
    report_job(
        "A generated CT of {} x {} x {}".format(*scan.GetSize()), slices_of(scan, **new_study("B"))
    )
