"""A site's node and workers, as processes of their own."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from agent.config.parties import Peer
from agent.demo.tour import CONTOURD, serving
from tests.support import slow_need


def address(site):
    return Peer(ae_title="CONTOURD", host="127.0.0.1", port=site.port)


@contextmanager
def running(site):
    slow_need("a running node")
    with serving(site.path, address(site)) as process:
        yield process


@contextmanager
def helping(site, name, **options):
    slow_need("a running worker")
    with (site.path.parent / f"{name}.log").open("ab") as log:
        command = [*CONTOURD, "worker", "--config", site.path]
        process = subprocess.Popen(command, stderr=log, **options)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def log_of(site, name="node"):
    lines = (site.path.parent / f"{name}.log").read_text().splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.endswith("\n")]


def workers(site, name="node"):
    return [entry["pid"] for entry in log_of(site, name) if entry["event"] == "worker ready"]


def is_alive(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def footprint(pid):
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return f"{int(status['VmRSS'].split()[0]) / 1000:.0f} MB and {files} files"


def get(site, path):
    try:
        return httpx.get(f"http://127.0.0.1:{site.console_port}{path}", trust_env=False)
    except httpx.ConnectError:
        return None


def metrics(site):
    """By name and label values, as in `contourd_jobs_total held`."""
    families = text_string_to_metric_families(get(site, "/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([each.name, *each.labels.values()]): each.value for each in samples}
