"""The console, the listings and routing, with 10,000 series in the index and with 100,000.

Every fiftieth series is a planning CT with a dose and 20 reviews, spread over three years. The
audit trail has ten entries for each series. Times are those on the processor.
"""

import json
import resource
import statistics
import subprocess
import time
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from sqlalchemy import insert, select

from agent.archive.audit import LISTED
from agent.archive.tables import AuditEntry, Delivery, DoseFigures, Job, Patient, Review, Series
from agent.common.logs import configure_logging
from agent.common.spelling import searchable
from agent.config.notify import Audience
from agent.demo.tour import CONTOURD
from agent.dicom.write.synthetic import new_study, slices_of
from agent.monitoring.notify.notifier import Notifier
from agent.monitoring.notify.people import People
from agent.reports.listings.scanners import scanners_seen
from tests.benchmarks._jobs import planning_ct
from tests.benchmarks.agent.large_cohort import GLANDS, OTHERS, Generated
from tests.support.console import Person, add_users, serving_console
from tests.support.patients.scans import series
from tests.support.site import Site

PAGES = (
    *("/", "/jobs", "/jobs?state=held", "/jobs?q=nobody", "/audit", "/audit?q=ID77"),
    *("/series", "/series?page=150", "/series?state=waiting", "/series?q=ID77", "/series?q=nobody"),
    *("/series?q=Müller+Jürgen", "/series?q=15.3.2020", "/jobs?q=15.3.2020", "/audit?q=Doe+77777"),
    *(
        "/series?q=today",
        "/audit?q=today",
        "/audit?q=15.3.2020",
        "/audit?by=rita",
        "/audit?by=nobody",
    ),
    *("/agreement", "/patients/long", "/reports"),
)
COMMANDS = (
    *("--help", "jobs", "series", "audit", "baselines", "models", "status", "agreement"),
    *("series --search today", "audit --user rita", "audit --user nobody"),
)
NOTIFY = """
[notify]
summary_at = "00:00"
email = { host = "127.0.0.1", sender = "node@example.org", to = "physics@example.org" }
"""
ENTRIES_PER_SERIES = 10
YEARS_SECONDS = 3 * 365 * 86_400


class Reviewed(Generated):
    def __init__(self):
        super().__init__(first_id=10**6)
        self.rows[Review] = []

    def reviewed_plan(self, key, days, at, fractions=0):
        means = {name: self.rng.uniform(8, 62) for name in (*GLANDS, *OTHERS)}
        job = self.plan(key, days, means, 35, fractions)
        clinicians, own = self.rows[DoseFigures][-2:]
        own |= {"set_id": None, "means": means}
        edited = {str(roi): 1.02 * gy for roi, gy in enumerate(means.values())}
        clinicians |= {"set_id": job, "means": edited}
        scores = {"dice": 0.8, "surface_dice": 0.9, "hd95_mm": 3, "added_path_mm": 40}
        ruling = {"ruling": "edited", "teaches": False, "drawn_at": "", "received_at": at}
        source = {"job_id": job, "set_id": job, "pipeline": "ct", "model": "head"}
        for roi, name in enumerate(means):
            self.add(Review, structure=name, roi=roi, **source, **ruling, **scores)


def add_doses(site, count):
    """The patient `long` has had four plans of 35 fractions, and has a record of each fraction."""
    generated = Reviewed()
    for n in range(count):
        generated.add(Patient, key=f"d{n}", patient_id=f"D{n}", issuer="")
        generated.reviewed_plan(f"d{n}", 0, time.time() - YEARS_SECONDS * n / count)
    generated.add(Patient, key="long", patient_id="LONG", issuer="")
    for days in (0, 40, 80, 120):
        generated.reviewed_plan("long", days, time.time(), fractions=35)
    long_ago = time.time() - YEARS_SECONDS
    for row in generated.rows[Series]:
        row |= {"first_arrival": long_ago, "last_arrival": long_ago}
    for row in generated.rows[Job]:
        row |= {"created_at": long_ago}
    generated.store(site)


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
            arrival = {"first_arrival": at, "last_arrival": at, "scanner": f"CT{n % 8}"}
            if n % 4 == 0:
                arrival |= {"ct_kind": "other"}
            scans.append(scan | whose | uids | said | arrival)
            body = json.loads(entry["body"]) | {"time": datetime.fromtimestamp(at, UTC).isoformat()}
            own = entry | whose | {"body": json.dumps(body)}
            first = 1000 + ENTRIES_PER_SERIES * n
            entries += [own | {"number": first + each} for each in range(ENTRIES_PER_SERIES)]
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
                jobs.append(job | whose | names | {"created_at": at, "finished_at": at})
                deliveries.append(sent | {"id": 10 + n, "job_id": 10 + n, "state": "sent"})
        for table, rows in zip(tables, (scans, jobs, deliveries, entries), strict=True):
            db.execute(insert(table), rows)
    add_doses(site, count // 50)


def processor_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def milliseconds(work, repeats=5):
    times = []
    for _ in range(repeats):
        start = processor_seconds()
        work()
        times.append(processor_seconds() - start)
    return round(1000 * statistics.median(times))


def measure_notifier(site):
    """Its messages are only printed."""
    site.configure(NOTIFY, pipeline="ct")
    sender = SimpleNamespace(name="mail", table="", check_settings=list, send=print)
    channel = People(site.archive, site.config, lambda: False, Audience(), sender)
    notifier = Notifier(site.archive, channel)
    look = milliseconds(notifier.turn)
    due = replace(notifier.standing, summary_at=time.time() - 86_400)
    with site.archive.reading() as db:
        assert channel.summary(db, due)[0]
        summary = milliseconds(partial(channel.summary, db, due))
    print(f"The notifier's look: {look}. Its summary: {summary}")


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
    print({line: milliseconds(partial(run, [*CONTOURD, *line.split()]), 3) for line in COMMANDS})
    with site.archive.reading() as db:
        print(f"The scanners that `check` lists: {milliseconds(partial(scanners_seen, db))}")
    measure_notifier(site)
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
