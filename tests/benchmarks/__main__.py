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
for module in pkgutil.walk_packages([str(Path(__file__).parent)], "tests.benchmarks."):
    name = module.name.rpartition(".")[2]
    if not module.ispkg and not name.startswith("_") and name in (names or [name]):
        print(f"\n{name}", flush=True)
        subprocess.run([sys.executable, "-m", module.name], check=True)
