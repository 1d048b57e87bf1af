from datetime import date

from agent.demo.scanner import T2, new_study, slices_of
from agent.demo.tps import draw_structures
from tests.benchmarks._jobs import report_job
from tests.benchmarks.followup_accuracy import visit

if __name__ == "__main__":
    image, glands = visit(0)
    before = slices_of(image, "MR", **new_study("B", date(2024, 1, 1)), **T2)
    after = slices_of(visit(1, "shrunk")[0], "MR", **new_study("B"), **T2)
    report_job("Four glands, 256 x 256 x 54", [*before, draw_structures(glands, before), *after])
