"""Remake tests/support/releases/*.tar.xz: data folders that earlier releases really wrote.

    .venv/bin/python tools/old_releases/record.py

Each release is taken from git, and runs the script for its schema with its own test helpers.
An archive holds the data folder in `data`, the DICOM files that the release was given in
`sent/NAME`, and its own listing of the jobs in `jobs.json`.
"""

import os
import subprocess
import sys
import tarfile
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
COMMITS = {"0003": "7ea4b20", "0016": "5944ede"}


def write_inputs_for_0003(sent: Path) -> None:
    """That release stored doses, but had no helper that makes one."""
    sys.path[:0] = [str(ROOT), str(ROOT / "tests/support/plugin")]
    from agent.dicom.write.synthetic import new_study
    from tests.support.patients.doses import dose_on
    from tests.support.patients.scans import save, series, toy_image
    from tests.support.patients.visits import drawn

    day = date(2024, 1, 1)
    ct = series(study=new_study("P1", day))
    left = toy_image() * 0
    left[20:26, 6:14, 2:8] = 1  # two pixels from where the toy pipeline draws it
    named = new_study("OLD", day, PatientName="Müller", AccessionNumber="A77")
    inputs = {
        "planning-ct": ct,
        "clinicians-set": [drawn(ct, left > 0)],
        "dose": [dose_on(ct[0])],
        "reviewed-ct": series(study=new_study("P2", day)),
        "retried-ct": series(study=named),
        "single-slice": series(study=new_study("LOST", day))[:1],
    }
    for name, datasets in inputs.items():
        save(datasets, sent / name)


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def record(schema: str, scratch: Path) -> None:
    source, site = scratch / "source", scratch / "site"
    source.mkdir()
    site.mkdir()
    tree = subprocess.check_output(["git", "-C", ROOT, "archive", COMMITS[schema]])
    subprocess.run(["tar", "-x", "-C", source], input=tree, check=True)
    if schema == "0003":
        write_inputs_for_0003(site / "sent")
    paths = os.pathsep.join([str(source), str(source / "tests/support/plugin")])
    command = [sys.executable, str(HERE / f"schema_{schema}.py")]
    subprocess.run(command, cwd=site, env=os.environ | {"PYTHONPATH": paths}, check=True)
    with tarfile.open(ROOT / f"tests/support/releases/{schema}.tar.xz", "w:xz") as packed:
        for name in ("data", "backup", "sent", "jobs.json"):
            if (site / name).exists():
                packed.add(site / name, name, filter=without_owner)


if __name__ == "__main__":
    for schema in sys.argv[1:] or COMMITS:
        with TemporaryDirectory() as scratch:
            record(schema, Path(scratch))
