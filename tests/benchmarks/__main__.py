"""Run each benchmark in a process of its own, so that its peak memory is its own.

Arguments choose some of them by name.
"""

import os
import pkgutil
import subprocess
import sys
from pathlib import Path

from agent.jobs.worker import KEEP_MEMORY
from tests.support import PLUGIN

os.environ["PYTHONPATH"] = os.pathsep.join([str(PLUGIN), os.environ.get("PYTHONPATH", ".")])
os.environ.update(KEEP_MEMORY)  # as in the node's worker
names = sys.argv[1:]
for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if not module.name.startswith("_") and module.name in (names or [module.name]):
        print(f"\n{module.name}", flush=True)
        subprocess.run([sys.executable, "-m", f"tests.benchmarks.{module.name}"], check=True)
