"""DICOMweb servers on loopback: Orthanc, and one that answers as a test tells it to."""

import json
import signal
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx

from agent.dicom.files import read
from agent.dicomweb.multipart import Unpacker, pack
from tests.support import program
from tests.support.patients.scans import as_bytes
from tests.support.peers.servers import listening

TOKEN, PASSWORD = "a-token-that-nobody-may-see", "a pässword: that nobody may see"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
INBOUND = '[stow]\nport = {}\n{}\n[dicomweb.router]\ninbound_token_file = "token"\n'
PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


def configure(site, settings):
    (site.path.parent / "token").write_text(f"{TOKEN}\n")
    (site.path.parent / "password").write_text(f"{PASSWORD}\r\n", "utf-8-sig")
    site.configure(settings)


def post(http, objects, path="studies", **headers):
    kind, body = pack(*(each if isinstance(each, bytes) else as_bytes(each) for each in objects))
    return http.post(path, content=body, headers={"Content-Type": kind} | headers)


def client_of(url, **options):
    return httpx.Client(base_url=url, trust_env=False, timeout=90, **{"verify": False} | options)


def orthanc_peer(port):
    url = f"http://127.0.0.1:{port}/dicom-web"
    return f'[dicomweb.pacs]\nurl = "{url}"\nuser = "node"\npassword_file = "password"\n'


@contextmanager
def serving_web_orthanc(folder, port, node_port=1):
    """Yields a client of its DICOMweb root. It knows the node as the server `node`."""
    orthanc = program("Orthanc")
    PLUGIN.exists() or program("orthanc-dicomweb")  # which skips the test
    node = {"Url": f"http://127.0.0.1:{node_port}/dicom-web/", "HttpHeaders": BEARER}
    settings = {
        "HttpPort": port,
        "DicomServerEnabled": False,
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
        "AuthenticationEnabled": True,
        "RegisteredUsers": {"node": PASSWORD},
        "Plugins": [str(PLUGIN)],
        "DicomWeb": {"Servers": {"node": node}},
    }
    folder.mkdir(exist_ok=True)
    (folder / "orthanc.json").write_text(json.dumps(settings))
    with (
        listening([orthanc, folder / "orthanc.json"], port, signal.SIGKILL),
        client_of(f"http://127.0.0.1:{port}/dicom-web", auth=("node", PASSWORD)) as http,
    ):
        yield http


@dataclass
class Call:
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def dataset(self):
        pieces = []
        Unpacker(self.headers["Content-Type"], pieces.append, lambda: None).feed(self.body)
        return read(b"".join(pieces))


@contextmanager
def scripted(answer=None):
    """`server.answer` turns a call into a status, a body and any headers. It lacks OPTIONS."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.calls.append(call := Call(self.command, self.path, dict(self.headers), body))
            status, said, *headers = server.answer(call)
            self.send_response(status)
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(said if isinstance(said, bytes) else json.dumps(said).encode())

        do_GET = do_POST = respond  # noqa: N815

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.answer = [], answer
        server.url = f"http://127.0.0.1:{server.server_port}/web"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def begin_post(site, datasets, is_all=False):
    """A connection that has sent these and the start of no other. `is_all` ends its HTTP body."""
    kind, body = pack(*map(as_bytes, datasets), b"DICM")
    body = body[: body.rindex(b"DICM")]
    head = (
        f"POST /dicom-web/studies HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer {TOKEN}\r\n"
        f"Content-Type: {kind}\r\nContent-Length: {len(body) + (not is_all)}\r\n\r\n"
    )
    connection = socket.create_connection(("127.0.0.1", site.config.stow.port), 90)
    connection.sendall(head.encode() + body)
    return connection
