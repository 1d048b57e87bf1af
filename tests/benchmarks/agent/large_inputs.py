"""A CT in the forms that cost most, through the warm steps of `run`: index, route and contour.

Each has noise of 10 HU, so that it compresses as a real one does.
"""

import sys
import time
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import SimpleITK as sitk
from pydicom import uid

from agent.common.logs import configure_logging
from agent.dicom.write.synthetic import new_study, slices_of
from agent.jobs.warm_up import warm_up
from agent.tools.batch import open_batch
from tests.benchmarks._jobs import planning_ct
from tests.support import call
from tests.support.patients.scans import enhanced, save


def slices(finer=(1, 1, 1)):
    ct = sitk.Expand(sitk.Cast(planning_ct(), sitk.sitkFloat32), finer)
    return slices_of(sitk.AdditiveGaussianNoise(ct, 10, seed=1), **new_study("B"))


def compressed(syntax, datasets):
    for each in datasets:
        each.compress(syntax)
    return datasets


def lossless_jpeg(folder):
    for path in save(slices(), folder):
        call("dcmcjpeg", path, path, check=True)


FORMS = {
    "512 x 512 x 150": lambda to: save(slices(), to),
    "450 slices": lambda to: save(slices((1, 1, 3)), to),
    "1,024 pixels": lambda to: save(slices((2, 2, 1)), to),
    "Enhanced": lambda to: save([enhanced(slices())], to),
    "JPEG lossless": lossless_jpeg,
    "JPEG-LS": lambda to: save(compressed(uid.JPEGLSLossless, slices()), to),
    "JPEG 2000": lambda to: save(compressed(uid.JPEG2000Lossless, slices()), to),
}


def seconds_on(scans, out):
    with open_batch() as batch:
        marks = [time.perf_counter()]
        batch.index(sorted(scans.iterdir()))
        marks.append(time.perf_counter())
        (job,) = batch.waiting_jobs()
        marks.append(time.perf_counter())
        batch.perform(job, out)
        marks.append(time.perf_counter())
        assert batch.summary()[0].folder
    return [after - before for before, after in pairwise(marks)]


if __name__ == "__main__":
    configure_logging(50)
    for name in sys.argv[1:] or FORMS:
        with TemporaryDirectory() as scratch:
            FORMS[name](scans := Path(scratch, "ct"))
            warm_up(["ct"], Path(scratch))
            best = min((seconds_on(scans, Path(scratch, "out")) for _ in range(2)), key=sum)
        print("{}: {:.2f} s to index, {:.2f} s to route, {:.2f} s for the job".format(name, *best))
