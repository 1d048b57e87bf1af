import os
import subprocess
import sys

import pytest
import torch

from pipelines.imaging.device import best_device, in_order, side_by_side
from pipelines.imaging.device_choice import choose_device, with_cpu_fallback

COUNT = """
import pipelines.imaging.device, SimpleITK, torch
print(torch.get_num_threads(), SimpleITK.ProcessObject.GetGlobalDefaultNumberOfThreads())
"""


def test_the_libraries_keep_within_the_cpu_limit():
    """joblib takes this variable as it does a container's quota."""
    limited = os.environ | {"OMP_NUM_THREADS": "2", "LOKY_MAX_CPU_COUNT": "1"}
    assert subprocess.check_output([sys.executable, "-c", COUNT], env=limited) == b"1 1\n"


def test_work_side_by_side_keeps_its_order_and_gives_the_threads_back():
    threads = torch.get_num_threads()
    assert side_by_side(abs, [-3, 2, -1]) == [3, 2, 1]
    assert torch.get_num_threads() == threads


def test_work_in_order_ends_at_a_fault_and_gives_the_threads_back():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with in_order(lambda n: 6 // n, [1, 2, 0, 3], torch.device("cpu")) as results:
        assert [next(results), next(results)] == [6, 3]
        with pytest.raises(ZeroDivisionError):
            next(results)
    after = torch.get_num_threads()
    torch.set_num_threads(before)
    assert after == 2


@pytest.mark.parametrize(
    ("choice", "has_gpu", "kind"),
    [("auto", False, "cpu"), ("auto", True, "cuda"), ("cpu", True, "cpu"), ("cuda", True, "cuda")],
)
def test_the_setting_chooses_the_device(monkeypatch, choice, has_gpu, kind):
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_gpu)
    choose_device(choice)
    assert best_device().type == kind


def test_work_that_finds_the_gpu_full_is_done_on_the_cpu_that_once(monkeypatch):
    def work():
        if best_device().type == "cuda":
            raise torch.OutOfMemoryError
        return "done"

    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    reports = []
    assert with_cpu_fallback(work, lambda: reports.append("full")) == "done"
    assert reports == ["full"]
    assert best_device().type == "cuda"
    with pytest.raises(RuntimeError, match="size"):
        with_cpu_fallback(lambda: torch.ones(2) + torch.ones(3), pytest.fail)


def test_check_reports_the_device_and_a_gpu_that_is_not_there(site, contourd, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert "The CPU, on" in contourd("check")[1]
    site.configure('[jobs]\ndevice = "cuda"')
    assert "torch finds no GPU" in contourd("check")[1]
