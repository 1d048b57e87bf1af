"""A PACS forwards a whole day at once, and a simulator sends a planning CT in its midst.

The argument is the number of series, 2,000 by default. Each has 10 slices of 128 x 128, and four
make a patient's study, which DCMTK's storescu sends in one association. One series in twenty
matches a rule: by turns an axial CT of no head, which becomes a job, and a T2 with no baseline.

The planning CT has 150 slices of 512 x 512. Its time runs from the start of its transfer until
the TPS has its results, less the quiet time. Its idle time is the median of three.
"""

import os
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import SimpleITK as sitk
from sqlalchemy import select

from agent.archive.tables import Series
from agent.common.logs import configure_logging
from agent.demo.phantoms import water_cylinder
from agent.demo.scanner import T2
from agent.demo.tour import is_idle
from agent.demo.tps import PlanningSystem
from agent.dicom.write.synthetic import new_study, slices_of
from tests.benchmarks._jobs import planning_ct
from tests.support import call, wait_until
from tests.support.patients.scans import as_bytes, save
from tests.support.running import footprint, running, workers
from tests.support.site import Site

QUIET_SECONDS, SLICES = 2, 10
NUMBER = "98989898"  # in a pattern's UIDs and PatientID, where each study has its own
PACS = '[peers.pacs]\nae_title = "PACS"\nhost = "127.0.0.1"'
AXIAL = 1, 0, 0, 0, 1, 0, 0, 0, 1
CORONAL = 1, 0, 0, 0, 0, 1, 0, -1, 0
SAGITTAL = 0, 0, -1, 1, 0, 0, 0, -1, 0

T1 = "MR", AXIAL, T2 | {"RepetitionTime": 500, "EchoTime": 10}
FLAIR = "MR", AXIAL, T2 | {"RepetitionTime": 9000, "InversionTime": 2500}
DIFFUSION = "MR", AXIAL, T2 | {"ScanningSequence": "EP"}
PROTON_DENSITY = "MR", SAGITTAL, T2 | {"EchoTime": 25}
MIP = "CT", AXIAL, {"ImageType": ["DERIVED", "SECONDARY", "MIP"]}
REFORMATS = [("CT", CORONAL, {}), ("CT", SAGITTAL, {}), MIP, ("CT", CORONAL, MIP[2])]
MR_STUDY = [T1, FLAIR, DIFFUSION, PROTON_DENSITY]
UNWANTED = [MR_STUDY, REFORMATS] * 2
STUDIES = [
    *UNWANTED,
    [("CT", AXIAL, {}), *REFORMATS[:3]],
    *UNWANTED,
    [("MR", AXIAL, T2), *MR_STUDY[:3]],
]


def pattern_of(study):
    """Its files. Writing each patient's anew would take longer than the node needs for them."""
    image, root, files = water_cylinder()[:, :, :SLICES], f"2.25.1{NUMBER}", []
    visit = new_study(NUMBER, StudyInstanceUID=root, FrameOfReferenceUID=f"{root}.0")
    for number, (modality, direction, attributes) in enumerate(study, 1):
        image.SetDirection(direction)
        own = {"SeriesInstanceUID": f"{root}.{number}", "SeriesNumber": number}
        for dataset in slices_of(image, modality, **visit | own | attributes):
            dataset.SOPInstanceUID = f"{root}.{number}.{dataset.InstanceNumber}"
            files.append(as_bytes(dataset))
    return files


def write_day(folder, series):
    patterns = cycle([pattern_of(study) for study in STUDIES])
    for number, files in enumerate(islice(patterns, series // len(MR_STUDY))):
        (study := folder / f"{number:08}").mkdir(parents=True)
        for place, file in enumerate(files):
            (study / f"{place:02}").write_bytes(file.replace(NUMBER.encode(), study.name.encode()))
    return [sorted(study.iterdir()) for study in sorted(folder.iterdir())]


def send(site, title, files):
    arguments = "-aet", title, "-aec", "CONTOURD", "127.0.0.1", site.port, *files
    call("storescu", *arguments, check=True, env=os.environ | {"TCP_NODELAY": "1"})


def forward(site, studies):
    for files in studies:
        send(site, "PACS", files)


def write_ct(folder, image):
    return save(slices_of(image, **new_study(folder.name)), folder)


def seconds_for(site, tps, files):
    """Of the transfer, and of it all."""
    expected, start = len(tps.received) + 3, time.perf_counter()
    send(site, "SCANNER", files)
    sent = time.perf_counter()
    wait_until(lambda: len(tps.received) == expected)
    return sent - start, time.perf_counter() - start - QUIET_SECONDS


def statuses_in(site):
    with site.archive.reading() as db:
        return dict(Counter(db.scalars(select(Series.status))))


def measure(folder, series):
    site, image = Site(folder), sitk.Cast(planning_ct(), sitk.sitkInt16)
    site.configure(more=PACS, pipeline="ct", quiet=QUIET_SECONDS)
    studies = write_day(folder / "day", series)
    first, *alone, amid = (write_ct(folder / f"CT{number}", image) for number in range(5))
    os.sync()
    with (
        PlanningSystem(folder / "tps", site.tps_port) as tps,
        running(site) as node,
        ThreadPoolExecutor(1) as pacs,
    ):
        wait_until(lambda: workers(site))
        seconds_for(site, tps, first)
        turns = [seconds_for(site, tps, files) for files in alone]
        idle_transfer, idle = map(statistics.median, zip(*turns, strict=True))
        print(f"Idle: {idle:.2f} s, with a transfer of {idle_transfer:.2f} s", flush=True)

        start, half = time.perf_counter(), len(studies) // 2
        forward(site, studies[:half])
        rest = pacs.submit(forward, site, studies[half:])
        transfer, busy = seconds_for(site, tps, amid)
        print(f"In the midst: {busy:.2f} s, with a transfer of {transfer:.2f} s", flush=True)
        print(f"  {busy / idle:.2f} times its idle time")
        if rest.done():
            print("  The PACS had finished before the CT had, so this day is too short.")
        rest.result()
        sent = time.perf_counter() - start
        wait_until(lambda: is_idle(site.archive), 3000)
        done = time.perf_counter() - start
        print(f"{series} series were stored in {sent:.0f} s, and dealt with in {done:.0f} s")
        print(f"  With the five CTs: {statuses_in(site)}; node {footprint(node.pid)}")


if __name__ == "__main__":
    configure_logging(50)
    with TemporaryDirectory() as scratch:
        measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 2000)
