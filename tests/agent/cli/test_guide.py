"""The guide's commands, run in a shell as a reader would in a rehearsal."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from agent.demo.phantoms import head_ct
from agent.dicom.write.synthetic import new_study, slices_of
from tests.support import wait_until
from tests.support.peers.ports import free_port
from tests.support.peers.servers import is_listening

pytestmark = pytest.mark.demo

GUIDE = Path(__file__).parents[3] / "docs" / "guide.md"


class Reader:
    """Someone in the activated environment, with other ports and a shorter quiet time."""

    def __init__(self, folder, servers):
        self.folder, self.servers = folder, servers
        self.ports = {"11112": free_port(), "11113": free_port()}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.shell = {"cwd": folder, "env": os.environ | {"PATH": path}, "text": True}

    def on_free_ports(self, text):
        return re.sub(r"\b1111[23]\b", lambda port: str(self.ports[port[0]]), text)

    def type(self, commands):
        command = ["bash", "-ec", self.on_free_ports(commands)]
        password = "a long enough password\n"
        done = subprocess.run(command, input=password, capture_output=True, **self.shell)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def leave_running(self, line, port):
        command = ["bash", "-c", "exec " + self.on_free_ports(line.strip().removesuffix("&"))]
        process = self.servers.enter_context(subprocess.Popen(command, **self.shell))
        self.servers.callback(process.terminate)
        wait_until(lambda: process.poll() is not None or is_listening(self.ports[port]))
        assert process.poll() is None

    def ask_for_review(self):
        settings = self.folder / "contourd.toml"
        text = self.on_free_ports(settings.read_text())
        text = re.sub(r'# (\[rules.planning-ct\]|release = "review")', r"\1", text)
        text = text.replace("quiet_seconds = 15", "quiet_seconds = 1")
        settings.write_text(f"{text}\n[console]\nport = {free_port()}\n")


def test_the_guide_leads_to_an_approved_contour(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.S)
    _, run, init, tps, start, phantom, send, look, release, approve, agreement = blocks
    *prepare, serve = start.splitlines()
    (tmp_path / "ct").mkdir()
    for number, image in enumerate(slices_of(head_ct(1), **new_study("GUIDE"))):
        image.save_as(tmp_path / "ct" / f"{number}.dcm", enforce_file_format=True)

    with ExitStack() as servers:
        reader = Reader(tmp_path, servers)
        reader.type(run)
        assert list(tmp_path.glob("results/released/*/preview.png"))

        reader.type(init)
        reader.ask_for_review()
        reader.leave_running(tps, "11113")
        reader.type("\n".join(prepare))
        reader.leave_running(serve, "11112")
        reader.type(phantom)

        reader.type(send)
        wait_until(lambda: "held" in reader.type("contourd jobs"))
        reader.type(look)
        reader.type(release)
        wait_until(lambda: re.search(r"GUIDE.*\bsent\b", reader.type("contourd jobs")))

        reader.type(approve)
        wait_until(lambda: "Parotid_L" in reader.type(agreement))
