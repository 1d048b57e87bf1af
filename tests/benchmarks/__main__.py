"""Run each benchmark in a process of its own, so that its peak memory is its own."""

import pkgutil
import subprocess
import sys
from pathlib import Path

for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if not module.name.startswith("_"):
        print(f"\n{module.name}", flush=True)
        subprocess.run([sys.executable, "-m", f"tests.benchmarks.{module.name}"], check=True)
