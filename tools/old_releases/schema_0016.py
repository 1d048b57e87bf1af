"""Run by record.py, with the code of the release that had schema 0016. The imports are its own."""

import json
from pathlib import Path

from pydicom import Dataset
from tests.support.doses import field, settle
from tests.support.plans import ct, inheriting
from tests.support.scans import save, series
from tests.support.visits import drawn, t2

from agent.demo.doses import rtdose, rtplan, study_of
from agent.demo.tps import PlanningSystem, add_ball, reviewed
from tests.support.site import Site

site = Site(Path.cwd())
inheriting(site)


def take(**batches: list[Dataset]) -> None:
    for name, datasets in batches.items():
        save(datasets, Path("sent", name.replace("_", "-")))
        site.receive(datasets)
    settle(site)


planning_ct = ct()
take(planning_ct=planning_ct)
with PlanningSystem(Path("tps"), site.tps_port):
    site.deliver()

draft = reviewed(site.result(), {"Parotid_L": 1.2}, approved=False)
draft.StructureSetDate, draft.StructureSetTime = "20240102", "100000"
take(draft_set=[draft])
approved = reviewed(site.result(), {"Parotid_L": 1.4})
approved.StructureSetDate, approved.StructureSetTime = "20240103", "100000"
add_ball(approved, "GTVp", "GTV", (1, -18, 115), 5)
take(approved_set=[approved])

link = Dataset()
link.ReferencedSOPClassUID = approved.SOPClassUID
link.ReferencedSOPInstanceUID = approved.SOPInstanceUID
plan = rtplan(**study_of(planning_ct[0]), ReferencedStructureSetSequence=[link])
take(plan=[plan], dose=[rtdose(field(), plan)])

baseline_t2 = t2()
take(baseline_t2=baseline_t2, baseline_set=[drawn(baseline_t2)])
take(later_ct=ct(4))
take(follow_up_t2=t2(3))
take(unmatched=series(study=study_of(baseline_t2[0]), modality="MR", SeriesDescription="Survey"))

Path("jobs.json").write_text(json.dumps(site.jobs()))
site.archive.close()
site.config.data_dir.rename("data")
