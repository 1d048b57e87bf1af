import os
import subprocess
import sys

import torch

from pipelines.imaging.device import side_by_side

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
