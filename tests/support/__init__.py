"""Helpers that tests share."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
PLUGIN = Path(__file__).parent / "plugin"
SYSTEM_PATH = "/usr/bin:/usr/local/bin:/usr/sbin:/opt/homebrew/bin"  # not pynetdicom's namesakes
QUICK_PROGRAMS = {"dciodvfy"}


class QuickRun:
    is_on = False  # set by `pytest --quick`


def slow_need(what):
    """A helper says so when it is about to use something slow, and a quick run stops there."""
    if QuickRun.is_on:
        pytest.skip(f"a quick run does without {what}")


def missing(message):
    """CI has everything, so there a test must not pass by being skipped."""
    if os.environ.get("CI"):
        pytest.fail(message)
    pytest.skip(message)


def real_data(name):
    slow_need("real scans")
    if not (DATA / name).exists():
        missing(f"the real scans in ../shared/data/{name} are absent")
    return DATA / name


def program(name):
    if name not in QUICK_PROGRAMS:
        slow_need(name)
    return shutil.which(name, path=SYSTEM_PATH) or missing(f"{name} is not installed")


def call(name, *arguments, **options):
    command = [program(name), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def validation_errors(path):
    report = call("dciodvfy", path).stderr
    return [line for line in report.splitlines() if line.startswith("Error")]


def wait_until(condition, seconds=300):
    """It looks less often as time passes, or it would starve a process of low priority."""
    pause = 0.05
    deadline = time.perf_counter() + seconds  # which `Clocks` leaves alone
    while not (result := condition()):
        assert time.perf_counter() < deadline, "it did not happen"
        time.sleep(pause)
        pause = min(1.02 * pause, 0.5)
    return result
