"""The console, the listings and routing, with 10,000 series in the index and with 100,000."""

import json
import subprocess
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import insert, select

from agent.archive.audit import LISTED
from agent.archive.tables import AuditEntry, Delivery, Job, Patient, Series
from agent.common.logs import configure_logging
from agent.common.spelling import searchable
from agent.demo.tour import CONTOURD
from agent.dicom.write.synthetic import new_study, slices_of
from tests.benchmarks import median_seconds
from tests.benchmarks._jobs import planning_ct
from tests.support.console import Person, add_users, serving_console
from tests.support.patients.scans import series
from tests.support.site import Site

PAGES = (
    *("/", "/jobs", "/jobs?state=held", "/jobs?q=nobody", "/audit", "/audit?q=ID77"),
    *("/series", "/series?page=150", "/series?state=waiting", "/series?q=ID77", "/series?q=nobody"),
    *("/series?q=Müller+Jürgen", "/series?q=15.3.2020", "/jobs?q=15.3.2020", "/audit?q=Doe+77777"),
)
COMMANDS = "--help", "jobs", "series", "audit", "baselines", "models", "status", "agreement"


def fill(site, count):
    """Copies of the real rows: ten series to a patient, and a job and a list for every fifth."""
    with site.archive.writing() as db:
        tables = Series, Job, Delivery, AuditEntry
        scan, job, sent, entry = (
            dict(db.execute(select(each.__table__)).mappings().first()) for each in tables
        )
        patients = [
            {"key": f"k{n}", "patient_id": f"ID{n}", "issuer": ""} for n in range(count // 10)
        ]
        db.execute(insert(Patient), patients)
        scans, jobs, deliveries, entries = [], [], [], []
        for n in range(count):
            whose, at = {"patient_key": f"k{n // 10}"}, time.time() - 600 * (count - n)
            uids = {key: f"{scan[key]}{n}" for key in ("uid", "study_uid", "frame_uid")}
            said = {"patient_name": f"Doe^{n}", "accession": f"A{n}"}
            said["words"] = searchable(*said.values(), f"ID{n // 10}", "CT", "Head and neck 2.0")
            scans.append(scan | whose | uids | said | {"last_arrival": at})
            body = json.loads(entry["body"]) | {"time": datetime.fromtimestamp(at, UTC).isoformat()}
            entries.append(entry | whose | {"number": 1000 + n, "body": json.dumps(body)})
            if n % 5 == 0:
                shown = {"patients": [f"{each:016x}" for each in range(n, n + 20)]}
                body |= {"event": LISTED.name, "patient": None, "details": shown}
                entries[-1] |= {"patient_key": None, "body": json.dumps(body)}
                names = {
                    "id": 10 + n,
                    "identity": str(n),
                    "slot": str(n),
                    "series_uid": uids["uid"],
                }
                jobs.append(job | whose | names | {"created_at": at})
                deliveries.append(sent | {"id": 10 + n, "job_id": 10 + n, "state": "sent"})
        for table, rows in zip(tables, (scans, jobs, deliveries, entries), strict=True):
            db.execute(insert(table), rows)


def milliseconds(work):
    return round(1000 * median_seconds(work, 5))


def measure(site):
    with serving_console(site), Person(site, "rita") as person:
        print(
            {page: milliseconds(lambda p=page: person.get(p).raise_for_status()) for page in PAGES}
        )
        middle = person.get("/jobs/1/scan").json()["centres"]["Parotid_L"]
        while person.slice(axis=0).json()["unfinished"]:
            pass
        cuts = (partial(person.slice, axis=axis, index=int(at)) for axis, at in enumerate(middle))
        print("A sagittal, a coronal and an axial slice:", [*map(milliseconds, cuts)])
    run = partial(subprocess.run, cwd=site.path.parent, check=True, capture_output=True)
    print({word: milliseconds(partial(run, [*CONTOURD, word])) for word in COMMANDS})
    routing = milliseconds(lambda: (site.receive(series()), site.route()))
    print(f"Filing and routing a small series: {routing}", flush=True)


if __name__ == "__main__":
    configure_logging(50)
    for size in (10_000, 100_000):
        with TemporaryDirectory() as folder:
            site = Site(Path(folder))
            site.configure(pipeline="ct")
            add_users(site)
            site.take(slices_of(planning_ct(), **new_study("B")))
            fill(site, size)
            print(f"With {size:,} series, in milliseconds:")
            measure(site)
