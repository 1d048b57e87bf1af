"""Start, watch and end the processes in which the node does work that may hang or crash.

The first half is for the parent, and the second for the child. A child never outlives its parent.
"""

from __future__ import annotations

import ctypes
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.process import BaseProcess
from multiprocessing.sharedctypes import RawArray, RawValue
from pathlib import Path
from typing import Any

BACKGROUND_NICENESS = 10


def command_for(module: str) -> tuple[str, ...]:
    """`-P` keeps files in the working folder from being imported."""
    return sys.executable, "-P", "-m", module


class BackgroundProcess:
    """A child that takes one request and answers with messages, each a line of JSON.

    The child calls `begin_in_background`. It is stopped by closing its input.
    """

    def __init__(self, command: Sequence[str], variables: Mapping[str, str] | None = None) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={**os.environ, **(variables or {})},
        )

    def run(self, request: object) -> Iterator[Any]:
        """Yields the child's messages until it has ended."""
        with self.process as process:
            assert process.stdin
            assert process.stdout
            with suppress(BrokenPipeError, ValueError):  # it may be dead or stopped already
                process.stdin.write(f"{json.dumps(request)}\n".encode())
            for line in process.stdout:
                try:
                    message = json.loads(line)
                except ValueError:  # cut short by its death, or printed by a library as it loaded
                    continue
                yield message
            process.wait()  # before its input is closed, which would change its exit code

    @property
    def exit_code(self) -> int | None:
        """Negative if a signal ended it."""
        return self.process.returncode

    def stop(self) -> None:
        """The child gets SIGTERM, and may tidy up."""
        assert self.process.stdin
        self.process.stdin.close()

    def kill(self) -> None:
        self.process.kill()


class Deaths:
    """Counts what children were working on as they died. One death may have had another cause."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.counts = Counter[Hashable]()

    def add(self, work: Hashable) -> None:
        self.counts[work] += 1

    def is_to_blame(self, work: Hashable) -> bool:
        return self.counts[work] >= self.limit

    def clear(self) -> None:
        self.counts.clear()


class Progress:
    """Shared memory in which a child counts its steps, and names the part that is at work."""

    def __init__(self) -> None:
        self.count = RawValue(ctypes.c_long)
        self.name = RawArray(ctypes.c_char, 256)

    def advance(self, part: str) -> None:
        self.name.value = part.encode()[:255]
        self.count.value += 1

    @property
    def steps(self) -> int:
        return int(self.count.value)

    @property
    def part(self) -> str:
        return bytes(self.name.value).decode(errors="ignore")


def kill_group(process: BaseProcess) -> None:
    """End a child that calls `lead_process_group`, with all that it has started."""
    assert process.pid
    with suppress(ProcessLookupError):  # it may not have made its group yet
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()


# Within the child.


def begin_in_background() -> tuple[Any, Callable[[object], None]]:
    """Yield processor and memory to the node. Returns the request, and how to send a message."""
    request = json.loads(sys.stdin.readline())
    messages = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a plug-in may print
    os.nice(BACKGROUND_NICENESS)
    yield_memory()

    def stop_when_input_closes() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    def send(message: object) -> None:
        print(json.dumps(message), file=messages, flush=True)

    threading.Thread(target=stop_when_input_closes, daemon=True).start()
    return request, send


def yield_memory() -> None:
    """When memory runs out, the system ends this process and not the node."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def lead_process_group() -> None:
    """For a child of `multiprocessing`. Whatever it starts ends with it, and it with its parent."""
    os.setsid()
    # systemd signals every process, but the parent decides when this one ends. Its own children
    # must still heed SIGTERM, with which a pool ends them.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))

    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        kill_own_group()

    threading.Thread(target=end_with_parent, daemon=True).start()


def kill_own_group() -> None:
    os.killpg(0, signal.SIGKILL)
