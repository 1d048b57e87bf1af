"""What the benchmarks of imported models share."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from agent.common.structure_names import standard_name
from agent.dicom.files import read_header
from agent.dicom.images.stacks import lay_out
from agent.dicom.images.volumes import load_volume
from pipelines.contract import Scan
from pipelines.ct import predictor, run
from pipelines.imaging.device import best_device, has_fast_bfloat16
from pipelines.imported.convert import Choices, convert
from pipelines.models import BUNDLED, Model
from pipelines.quality.head import Head
from tests.support import real_data

KEPT = Path(os.environ.get("BENCH_MODELS", ".venv/bench-models")).absolute()
SCRATCH = tempfile.TemporaryDirectory()
# On a machine that is not idle, BENCH_CLOCK=process_time and one thread give steadier figures.
clock = getattr(time, os.environ.get("BENCH_CLOCK", "perf_counter"))


def imported(path, **choices):
    folder = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    return convert(path, folder, standard_name, Choices(**choices))


def raicontours():
    wheel = KEPT / "raicontours-0.3.0.dev1-py3-none-any.whl"
    if not wheel.exists():
        wanted = "--no-deps", "--quiet", "--dest", KEPT, "raicontours==0.3.0.dev1"
        subprocess.run([sys.executable, "-m", "pip", "download", *wanted], check=True)
    return imported(wheel)


def real_planning_ct():
    headers = [read_header(path) for path in real_data("planning-ct").glob("*.dcm")]
    return load_volume(lay_out(headers).stacks[0])


def head_in(ct):
    model = Model.open(BUNDLED / "openkbp")
    landmarks = {each.name: each.mask for each in run(Scan(ct), model).structures}
    return Head(ct, predictor(model).midpoint_in(ct), landmarks)


def own_precision():
    """Of an imported model with its shortcuts."""
    return "bfloat16" if has_fast_bfloat16(best_device()) else "float32"


def timed(work):
    start = clock()
    return work(), clock() - start
