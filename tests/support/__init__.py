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


def real_data(name):
    if not (DATA / name).exists():
        pytest.skip(f"the real scans in ../shared/data/{name} are absent")
    return DATA / name


def program(name):
    if path := shutil.which(name, path=SYSTEM_PATH):
        return path
    if os.environ.get("CI"):
        pytest.fail(f"{name} is not installed")
    pytest.skip(f"{name} is not installed")


def call(name, *arguments, **options):
    command = [program(name), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def validation_errors(path):
    report = call("dciodvfy", path).stderr
    return [line for line in report.splitlines() if line.startswith("Error")]


def wait_until(condition, seconds=90):
    deadline = time.perf_counter() + seconds  # which `Clocks` leaves alone
    while not (result := condition()):
        assert time.perf_counter() < deadline, "it did not happen"
        time.sleep(0.05)
    return result
