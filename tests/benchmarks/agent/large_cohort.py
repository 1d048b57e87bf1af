"""`contourd cohort` on 1,000 generated patients, whose rows are put straight into the index.

Each has a plan and a re-plan with 20 structures, by a clinician and by the node, and three T2s.
"""

import resource
import subprocess
import sys
import time
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sqlalchemy import insert

from agent.archive.tables import (
    BaselineRecord,
    Dose,
    DoseFigures,
    Instance,
    Job,
    Patient,
    PlanFractions,
    Series,
)
from agent.archive.tables.dvh_types import DoseStatistics
from agent.archive.tables.json_types import StructureSummary
from agent.common.logs import configure_logging
from agent.demo.tour import CONTOURD
from agent.reports.dose.dvh import USUAL
from tests.support.site import Site

GLANDS = ("Parotid_L", "Parotid_R", "Glnd_Submand_L", "Glnd_Submand_R")
OTHERS = (
    *("Brainstem", "SpinalCord", "Bone_Mandible", "Larynx", "Esophagus", "Cavity_Oral", "Brain"),
    *("Lips", "Eye_L", "Eye_R", "Lens_L", "Lens_R", "External", "GTVp", "CTV_7000", "PTV_7000"),
)
TABLES = Patient, Series, Instance, Job, BaselineRecord, Dose, DoseFigures, PlanFractions
FIRST_DAY = date(2023, 1, 9)


class Generated:
    def __init__(self, first_id=1):
        self.rows, self.rng = {table: [] for table in TABLES}, np.random.default_rng(0)
        self.first_id = first_id

    def add(self, table, **row):
        number = self.first_id + len(self.rows[table])
        self.rows[table].append(row | {"id": number} if hasattr(table, "id") else row)
        return number

    def store(self, site):
        with site.archive.writing() as db:
            for table, rows in self.rows.items():
                db.execute(insert(table), rows)

    def series(self, key, modality, days):
        uid, day = f"1.2.{len(self.rows[Series])}", f"{FIRST_DAY + timedelta(days):%Y%m%d}"
        names = {"patient_name": f"Doe^{key}", "birth_date": "", "description": ""}
        uids = {"uid": uid, "study_uid": uid, "frame_uid": f"{key}.{days}"}
        dates = {"study_date": day, "scan_date": day}
        state = {"peers": [], "unrouted": False, "status": "dose"}
        self.add(Series, patient_key=key, modality=modality, **uids, **names, **dates, **state)
        return uid

    def job(self, key, scan, structures, inputs=()):
        work = {"identity": scan, "slot": scan, "attempt": 1, "revision": 1, "priority": 0}
        rule = {"rule": "r", "pipeline": "p", "state": "released", "input_findings": []}
        own = {"patient_key": key, "series_uid": scan, "inputs": {"baseline": list(inputs)}}
        return self.add(Job, **work, **rule, **own, structures=structures)

    def plan(self, key, days, means, planned, given):
        scan, series = self.series(key, "CT", days), self.series(key, "RTDOSE", days)
        drawn = [StructureSummary(name=n, role="ORGAN", cut=False, cm3=20) for n in means]
        job = self.job(key, scan, drawn)
        own = {"patient_key": key, "series_uid": series, "label": "Neck", "approval": "APPROVED"}
        kind = {"summation": "PLAN", "dose_type": "PHYSICAL", "is_treatment": True, "due": False}
        place = {"frame_uid": f"{key}.{days}", "scan_uid": scan, "plan_uids": [series]}
        blank = {"files": [], "mark": "", "fraction_group": "", "made_at": "", "notes": []}
        dose = self.add(Dose, uid=series, **own, **kind, **place, **blank)
        counts = {"planned": planned, "given": given, "numbers": list(range(1, given + 1))}
        self.add(PlanFractions, uid=series, is_verification=False, problem="", **own, **counts)
        for author, job_id in (("clinician", None), ("contourd", job)):
            found = [statistics(name, author, gy * planned / 35) for name, gy in means.items()]
            blank = {"mark": "", "drawing_uid": "", "drawn_at": "", "problems": [], "means": {}}
            source = {"source": author, "job_id": job_id, "series_uid": scan, "approved": True}
            self.add(DoseFigures, dose_id=dose, structures=found, **source, **blank)
        for fraction in range(given):
            self.series(key, "RTRECORD", days + fraction)
        return job

    def patient(self, key):
        self.add(Patient, key=key, patient_id=f"ID-{key}", issuer="")
        means = {name: self.rng.uniform(8, 62) for name in (*GLANDS, *OTHERS)}
        self.plan(key, 0, means, 35, 20)
        self.plan(key, 28, means, 15, 15)
        scan = self.series(key, "MR", 0)
        file = self.add(Instance, series_uid=scan, sop_uid=scan, digest="", path="", received_at=0)
        glands = {"volumes": dict.fromkeys(GLANDS, 25), "partial": dict.fromkeys(GLANDS, False)}
        self.add(BaselineRecord, drawing_id=file, series_uid=scan, drawn_at="", digest="", **glands)
        for days in (100, 200, 370):
            usual = {"role": "ORGAN", "cut": False, "released": True, "change_margin": 6}
            left = {n: 1 - 0.006 * means[n] + self.rng.normal(0, 0.06) for n in GLANDS}
            drawn = [StructureSummary(name=n, cm3=25 * left[n], **usual) for n in GLANDS]
            self.job(key, self.series(key, "MR", days), drawn, [file])


def statistics(name, author, gy):
    curve = np.linspace(1.5 * gy, 0.5 * gy, 101).round(3).tolist()
    names = {"roi": 0, "structure": name, "roi_name": name, "drawn_by": author, "notes": []}
    extent = {"unchecked": False, "partial": False, "cm3": 20, "outside_percent": 0}
    doses = {"mean_gy": round(gy, 3), "min_gy": curve[-1], "max_gy": curve[0], "curve_gy": curve}
    return DoseStatistics(**names, **extent, **doses, metrics={m.key: curve[50] for m in USUAL})


def fill(site, patients):
    generated = Generated()
    for number in range(patients):
        generated.patient(f"{number:016x}")
    generated.store(site)


def measure(folder, patients=1000):
    site = Site(folder)
    site.configure()
    fill(site, patients)
    start = time.perf_counter()
    subprocess.run([*CONTOURD, "cohort", "--out", "out"], cwd=site.path.parent, check=True)
    seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    processor = used.ru_utime + used.ru_stime
    print(f"{patients:,} patients: {seconds:.1f} s, with {processor:.1f} s on the processor.")


if __name__ == "__main__":
    configure_logging(50)
    with TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1] if sys.argv[1:] else scratch))
