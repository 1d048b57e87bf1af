"""300 slices of 512 x 512 from DCMTK's storescu, beside Orthanc. Both sync each file to disk."""

import os
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk

from tests.benchmarks import beside, median_seconds
from tests.support import call, wait_until
from tests.support.ports import free_port
from tests.support.running import running, workers
from tests.support.scans import save, series
from tests.support.servers import serving_orthanc
from tests.support.site import Site

TURNS = 5


def seconds_to_send(folder, title, port):
    arguments = "-aet", "SCANNER", "-aec", title, "+sd", "127.0.0.1", port, folder
    environment = os.environ | {"TCP_NODELAY": "1"}
    return median_seconds(lambda: call("storescu", *arguments, check=True, env=environment), 1)


if __name__ == "__main__":
    noise = np.random.default_rng(0).integers(-1000, 1000, (300, 512, 512), "i2")
    with TemporaryDirectory() as scratch:
        site, port, times = Site(folder := Path(scratch)), free_port(), []
        site.configure(quiet=600)
        with running(site), serving_orthanc(folder / "orthanc", port):
            wait_until(lambda: workers(site))
            for turn in range(TURNS):
                save(series(sitk.GetImageFromArray(noise)), scan := folder / str(turn))
                receivers = ("CONTOURD", site.port), ("PACS", port)
                times.append([seconds_to_send(scan, *each) for each in receivers])
        stored = len([*site.config.data_dir.rglob("*.dcm")])
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    beside("Receiving", ours, "Orthanc", theirs, f"{stored} of {300 * TURNS} slices were stored.")
