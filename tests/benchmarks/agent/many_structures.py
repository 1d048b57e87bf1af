"""What 30 structures add to a job on 512 x 512 x 180, over the same job with one small structure.

The organs are generated: ellipsoids and tubes with the sizes of a head and neck's. Each job runs
in a process of its own. Making full masks is the pipeline's work, so its time is left out.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from agent.archive.result_folder import ResultFolder
from agent.common.logs import configure_logging
from agent.dicom.write.synthetic import new_study, slices_of
from agent.jobs.task import Task, compute
from agent.jobs.warm_up import warm_up
from pipelines.contract import NeedsVolume, Pipeline, Result, Structure
from pipelines.imaging.geometry import at_corner, upright, widened
from tests.benchmarks import peak_gb
from tests.support.patients.scans import save

SHAPE, SPACING = (180, 512, 512), np.array([1.0, 1.0, 2.0])
# Centres and widths in mm, to the left, back and head. One that lies to the left has a twin.
ORGANS = {
    "Pituitary": ((0, -10, 72), (10, 9, 6)),
    "Brain": ((0, 5, 110), (135, 170, 115)),
    "Brainstem": ((0, 15, 50), (30, 28, 60)),
    "SpinalCord": ((0, 30, -75), (12, 10, 190)),
    "Esophagus": ((0, 8, -125), (20, 13, 95)),
    "Trachea": ((0, -12, -125), (20, 20, 90)),
    "Bone_Mandible": ((0, -45, -5), (105, 85, 65)),
    "Cavity_Oral": ((0, -48, 5), (55, 70, 55)),
    "Lips": ((0, -92, 5), (60, 18, 36)),
    "Larynx": ((0, -22, -55), (38, 34, 45)),
    "Musc_Constrict": ((0, 2, -20), (42, 14, 95)),
    "Glnd_Thyroid": ((0, -20, -90), (52, 20, 45)),
    "OpticChiasm": ((0, -14, 80), (18, 10, 6)),
    "Cricopharyngeus": ((0, 2, -75), (28, 12, 20)),
    "Parotid": ((58, -5, 15), (30, 36, 56)),
    "Glnd_Submand": ((30, -30, -30), (21, 25, 34)),
    "Eye": ((32, -72, 72), (25, 25, 25)),
    "Lens": ((32, -81, 72), (9, 5, 8)),
    "OpticNrv": ((20, -42, 74), (8, 36, 6)),
    "Cochlea": ((36, 2, 52), (8, 8, 6)),
    "BrachialPlex": ((55, 15, -100), (70, 14, 75)),
    "A_Carotid": ((26, -2, -50), (8, 8, 170)),
}
TUBES = ("SpinalCord", "Esophagus", "Trachea", "A_Carotid")
SHELLS = ("Bone_Mandible",)


def organs(grid):
    for stem, (centre, widths) in ORGANS.items():
        counts = np.ceil(widths / SPACING).astype(int)
        z, y, x = np.ix_(*(np.linspace(-1, 1, n + 2)[1:-1] for n in counts[::-1]))
        reach = x**2 + y**2 + z ** (20 if stem in TUBES else 2)
        inside = (reach < 1) & (reach > (0.75 if stem in SHELLS else -1))
        for side, sign in {"_L": 1, "_R": -1}.items() if centre[0] else [("", 1)]:
            middle = np.multiply(centre, (sign, 1, 1)) / SPACING + np.array(SHAPE[::-1]) / 2
            yield stem + side, at_corner(inside, grid, (middle - counts / 2).round())


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def measure(folder, how):
    """The median wall and CPU seconds of the job and of its preview, and the peak of memory."""
    drawing, previews, times = np.zeros(2), [], []

    def whole(crop, ct):
        began = clocks()
        mask = widened(crop, ct.image)
        drawing[:] += clocks() - began
        return mask

    def structures(ct):
        for name, crop in islice(organs(ct.image), 1 if how == "one" else None):
            yield Structure(name, whole(crop, ct) if how == "full" else crop)

    pipeline = Pipeline("1", {"ct": NeedsVolume()}, "ct", lambda ct: Result(structures(ct)))
    configure_logging(50)
    warm_up([], folder)
    task = Task(
        job=1,
        identity="a",
        pipeline="organs",
        revision=1,
        patient_key="a",
        inputs={"ct": sorted((folder / "ct").iterdir())},
        data_dir=folder,
        folder=ResultFolder(folder / how),
    )
    with patch("agent.jobs.task.load_pipeline", lambda _: pipeline):
        for _ in range(3):
            drawing[:], began = 0, clocks()
            report = compute(task, previews.append)
            done = clocks()
            assert len(report.structures) == (1 if how == "one" else 30), report.error
            previews.pop()()
            times.append([*(done - began - drawing), *(clocks() - done)])
            shutil.rmtree(task.folder.path)
    return [*map(statistics.median, zip(*times, strict=True)), 1000 * peak_gb()]


def in_a_process(folder, how):
    command = [sys.executable, "-m", __spec__.name, folder, how]
    return np.array(json.loads(subprocess.check_output(command)))


if __name__ == "__main__" and sys.argv[1:]:
    print(json.dumps(measure(Path(sys.argv[1]), sys.argv[2])))
elif __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        ct = upright(np.zeros(SHAPE, np.float32), SPACING, (-256, -256, -180))
        save(slices_of(ct, **new_study("B")), Path(scratch, "ct"))
        one = in_a_process(scratch, "one")
        said = "{:.2f} s ({:.2f} s of CPU), then {:.2f} s ({:.2f}) for the preview; {:.0f} MB"
        print("A job with one structure:", said.format(*one), flush=True)
        for how in ("cropped", "full"):
            added = in_a_process(scratch, how) - one
            print(f"30 {how} masks from a generator add", said.format(*added), flush=True)
