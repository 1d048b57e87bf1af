"""Run by record.py, with the code of the release that had schema 0003. The imports are its own."""

import json
from pathlib import Path

from agent.archive.backup import back_up
from pydicom import dcmread

from agent import audit
from agent.demo.tps import PlanningSystem
from pipelines.models import WEIGHTS, Plan, write_card
from tests.support.site import Site

site = Site(Path.cwd())


def take(*names: str) -> None:
    site.take([dcmread(path) for name in names for path in sorted(Path("sent", name).iterdir())])


take("planning-ct")
with PlanningSystem(Path("tps"), site.tps_port):
    site.deliver()
take("clinicians-set", "dose")

site.configure(rule='release = "review"')
take("reviewed-ct")
site.configure()

take("retried-ct", "single-slice")
site.actions.retry(3)
site.work()

model = site.config.data_dir / "models" / "own"
model.mkdir(parents=True)
(model / WEIGHTS).write_bytes(b"own" * 100)
facts = {"structures": ["A"], "preprocessing": {}, "training": {}, "scores": {}, "limits": []}
write_card(Plan(model, "own", "phantoms", "nobody"), kind="spare", **facts)
(model.parent / "spare.active").write_text("own\n")
audit.note(site.archive, audit.MODEL_IMPORTED, "user test", model="foreign 1")
for version in ("foreign 1", "own 2"):
    audit.note(site.archive, audit.MODEL_ACTIVATED, "user test", model=version)

back_up(site.archive, Path("backup"), "user test", lambda paths: paths)
Path("jobs.json").write_text(json.dumps(site.jobs()))
site.archive.close()
site.config.data_dir.rename("data")
