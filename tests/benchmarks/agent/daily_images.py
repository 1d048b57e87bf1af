"""What a day's CBCT costs, with its set and its REG, early and late in a course of 35 days.

Processor time is measured. The days between have as many slices, but small ones.
"""

import logging
import statistics
import time
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

from agent.archive.instances.filing import Sender, store
from agent.archive.instances.transfers import close_receipts
from agent.archive.store import Archive
from agent.common.logs import configure_logging
from agent.demo.doses import rtdose, study_of
from agent.dicom.files import read
from agent.dicom.write.synthetic import new_study
from pipelines.imaging.geometry import on_grid, upright
from tests.support.patients.course import gland, plan_on
from tests.support.patients.doses import field, take
from tests.support.patients.plans import inheriting, planned, registration, tumour
from tests.support.patients.scans import as_bytes, series
from tests.support.site import Site

DAYS, SLICES, FULL_SIZE = 35, 93, 512
EARLY, LATE = (1, 2, 3), (33, 34, 35)
ON_EACH_CBCT = ("BODY", "GTVp", "CTV_High", "PTV_High", "SpinalCord", "Parotid_L")
LINAC = {
    "Manufacturer": "Varian Medical Systems",
    "ManufacturerModelName": "Patient Verification",
    "DistanceSourceToPatient": 1000,
}


def plan_a_course(site, patient_id):
    scan = series(study=new_study(patient_id))
    organs = {f"Organ {number}": tumour(1 + number % 8) for number in range(28)}
    structures = planned(scan, {"Parotid_L": gland(), "GTVp": tumour(), **organs})
    take(site, *scan, structures, plan := plan_on(structures), rtdose(field(), plan))
    return scan[0]


def days_export(planning_image, size):
    """In the planning study, with a frame of reference of its own."""
    grid = upright(np.zeros((SLICES, size, size), np.float32), (256 / size,) * 2 + (2,), (0, 0, 0))
    visit = study_of(planning_image) | LINAC
    visit["FrameOfReferenceUID"] = new_study("")["FrameOfReferenceUID"]
    images, masks = series(grid, visit), {}
    y, x = np.ogrid[:size, :size]
    for number, name in enumerate(ON_EACH_CBCT):
        mask = np.zeros((SLICES, size, size), np.uint8)
        mask[25:65] = np.hypot(x - size / 2, y - size / 2) < size / (3 + 2 * number)
        masks[name] = on_grid(mask, grid)
    structures = planned(images, masks, approval="UNAPPROVED")
    return [*images, structures, registration(planning_image, images[0], np.eye(4))]


def cost_of(site, export):
    """The seconds to store it and to route it, and how many other series' files were opened."""
    files, sender = [as_bytes(each) for each in export], Sender("scanner", uuid.uuid4().hex)
    with patch.object(Archive, "file_of", autospec=True, side_effect=Archive.file_of) as file_of:
        began = time.process_time()
        for file in files:
            store(site.archive, read(file), file, sender)
        close_receipts(site.archive, sender.association, None)
        stored = time.process_time()
        site.route()
        routed = time.process_time()
    own = {each.SeriesInstanceUID for each in export}
    others = sum(call.args[1].series_uid not in own for call in file_of.call_args_list)
    return stored - began, routed - stored, others


if __name__ == "__main__":
    configure_logging(logging.ERROR)
    with TemporaryDirectory() as folder:
        inheriting(site := Site(Path(folder)))
        cost_of(site, days_export(plan_a_course(site, "Warm-up"), 32))
        planning_image, totals, others = plan_a_course(site, "P"), {}, 0
        for day in range(1, DAYS + 1):
            size = FULL_SIZE if day in (*EARLY, *LATE) else 32
            storing, routing, opened = cost_of(site, days_export(planning_image, size))
            totals[day], others = storing + routing, others + opened
            if size == FULL_SIZE:
                print(f"Day {day}: {storing:.2f} s to store, {routing:.2f} s to route")
        early, late = (statistics.median(totals[day] for day in days) for days in (EARLY, LATE))
        print(f"Day {DAYS} costs {totals[DAYS] / totals[1]:.2f} times day 1.")
        print(f"By the medians of three days: {late:.2f} s over {early:.2f} s, {late / early:.2f}.")
        print(f"Other series' files that were opened: {others}. Jobs: {len(site.jobs())}.")
