"""The install in docs/it/install.md, in a scratch folder, with `nobody` as the service's user."""

import os
import pwd
import re
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from agent.archive.startup_checks import require_owner
from agent.config.parties import Peer
from agent.demo.scanner import transmit
from pipelines.contract import InputError
from tests.support import wait_until
from tests.support.patients.scans import series
from tests.support.peers.ports import free_port
from tests.support.peers.servers import is_listening

PROJECT = Path(__file__).parents[3]
# That user may be unable to reach this Python. So a rehearsal as root does the imports, and no
# worker is spawned.
AS_NOBODY = """
import os, pathlib, pwd, sys, unittest.mock
import agent.cli.main, agent.node
agent.jobs.dispatcher.Worker = unittest.mock.Mock()
with agent.node.Node(agent.config.live.LiveConfig(pathlib.Path(sys.argv.pop(1)))):
    user = pwd.getpwnam("nobody")
os.setgroups([]), os.setgid(user.pw_gid), os.setuid(user.pw_uid)
agent.cli.main.main()
"""


@pytest.fixture
def machine():
    if os.geteuid():
        pytest.skip("only root can act as a second user")
    if subprocess.run(["test", "-r", PROJECT / "agent/node.py"], user="nobody").returncode:
        pytest.skip("a second user cannot read this checkout")
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def test_the_documented_install_serves_and_root_cannot_break_it(machine, site, contourd):
    def words(line):
        line = re.sub(r" /(etc|var)/", rf" {machine}/\1/", line)
        return shlex.split(line.replace("-o contourd", "-o nobody"))

    guide = (PROJECT / "docs/it/install.md").read_text()
    unit = (PROJECT / "deploy" / "contourd.service").read_text()
    assert contourd(*words(re.search(r"bin/contourd (init .*)", guide)[1]))[0] == 0
    subprocess.run(words(re.search(r"^install -d .*", guide, re.M)[0]), check=True, umask=0o022)
    config, data, port = (
        machine / "etc/contourd/contourd.toml",
        machine / "var/lib/contourd",
        free_port(),
    )
    text = config.read_text().replace('"data"', f'"{data}"').replace("11112", str(port))
    text = text.replace("11113", str(free_port()))
    config.write_text(f"{text}\n[console]\nport = {free_port()}\n")

    def is_refused(*command):
        return "sudo -u nobody" in contourd(*command, "--config", config)[1]

    assert is_refused("models", "rollback", "ct")
    command = [
        sys.executable,
        "-c",
        AS_NOBODY,
        site.path,
        *words(re.search(r"^ExecStart=(.*)", unit, re.M)[1])[1:],
    ]
    with subprocess.Popen(command, cwd="/", stderr=subprocess.PIPE, text=True) as node:
        try:
            wait_until(lambda: node.poll() is not None or is_listening(port))
            assert node.poll() is None, node.stderr.read()
            transmit(series()[:1], Peer(ae_title="CONTOURD", host="127.0.0.1", port=port))
        finally:
            node.terminate()
        assert node.wait() == 0, node.stderr.read()
        assert len([*data.rglob("*.dcm")]) == 1, node.stderr.read()

    commands = [("status",), ("verify",), ("backup", "copy"), ("erase", "P1", "--yes")]
    assert [each for each in commands if not is_refused(*each)] == []
    assert {path.stat().st_uid for path in data.rglob("*")} == {pwd.getpwnam("nobody").pw_uid}

    (data / "results").mkdir(mode=0o700)  # as root could leave it before
    os.seteuid(pwd.getpwnam("nobody").pw_uid)
    try:
        with pytest.raises(InputError, match="chown -R"):
            require_owner(data)
    finally:
        os.seteuid(0)
