"""Real servers on loopback, for as long as a test needs them."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg

from tests.support import program, slow_need, wait_until
from tests.support.peers.ports import free_port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def listening(command, port, stop=signal.SIGTERM, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet | options) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None, f"{command[0]} did not start"
            yield process
        finally:
            process.send_signal(stop)


@contextmanager
def serving_orthanc(folder, port, node_port=None, **more):
    """It knows the node as CONTOURD, if it is given the node's port."""
    folder.mkdir(exist_ok=True)
    settings = {
        "DicomAet": "PACS",
        "DicomPort": port,
        "HttpServerEnabled": False,
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
        "DicomModalities": {"node": ["CONTOURD", "127.0.0.1", node_port]} if node_port else {},
        **{f"DicomAlwaysAllow{verb}": True for verb in ("Find", "Get", "Move", "Store")},
        **more,
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    environment = os.environ | {"TCP_NODELAY": "1"}
    with listening([program("Orthanc"), folder / "orthanc.json"], port, env=environment):
        yield


@contextmanager
def serving_postgresql():
    """Yields a function that makes an empty database, and returns its URL."""
    slow_need("PostgreSQL")
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    tools, port = Path(initdb or program("initdb")).parent, free_port()
    owner = {"user": "postgres"} if os.geteuid() == 0 else {}  # it will not run as root
    with TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, "postgres")
        setup = [tools / "initdb", "-D", folder, "-U", "test", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run(setup, check=True, capture_output=True, cwd=folder, **owner)
        server = [tools / "postgres", "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", folder]
        url, numbers = f"postgresql://test@127.0.0.1:{port}", itertools.count()

        def new_database():
            with psycopg.connect(f"{url}/postgres", autocommit=True) as db:
                db.execute(f"CREATE DATABASE {(name := f'site{next(numbers)}')}")
            return f"{url}/{name}"

        with listening(server, port, signal.SIGINT, cwd=folder, **owner):
            ready = [tools / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_until(lambda: subprocess.run(ready).returncode == 0)
            yield new_database
