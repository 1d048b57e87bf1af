"""Ports that stay free between a test's choosing them and a server's taking them."""

import itertools
import os
import random
import socket
from contextlib import suppress

WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
# The system gives ports from 32768 up to any socket, so each worker has its own share below that.
SHARE = range(12000 + WORKER, 32768, WORKERS)
# Shuffled, so that two runs on one machine do not go in step.
TURNS = itertools.cycle(random.SystemRandom().sample(SHARE, len(SHARE)))


def free_port():
    for port in itertools.islice(TURNS, len(SHARE)):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port on loopback is free")
