"""A mail server, and a web server that takes a chat's or the webhook's posts, on loopback."""

import json
import ssl
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.peers.hospital import table
from tests.support.peers.ports import free_port

ANNA = "anna@example.org"


def server_context(folder, name="server"):
    """From what `issue_certificates` has put into the folder."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / f"{name}.pem", folder / f"{name}.key")
    return context


class MailServer:
    """`refusals` has its answers to the recipients that it does not take."""

    def __init__(self, password=None, **options):
        self.port, self.password, self.options = free_port(), password, options
        self.mails, self.refusals = [], {}
        self.answer_to_quit = "221 Bye"
        if password:
            self.options |= {"authenticator": self.authenticate, "auth_required": True}

    def __enter__(self):
        self.controller = Controller(
            self, "127.0.0.1", self.port, server_hostname="mail", ready_timeout=120, **self.options
        )
        self.controller.start()
        return self

    def __exit__(self, *_):
        self.controller.stop()

    def authenticate(self, server, session, envelope, mechanism, login):
        if login.password.decode() == self.password:
            return AuthResult(success=True)
        return AuthResult(success=False, handled=False, message=f"535 Not {login.password}")

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        mail = message_from_bytes(envelope.content, policy=policy.default)
        assert envelope.rcpt_tos == [mail["To"]]
        self.mails.append(mail)
        return "250 OK"

    async def handle_QUIT(self, server, session, envelope):  # noqa: N802
        return self.answer_to_quit

    def keys(self, **changes):
        relay = {"host": "127.0.0.1", "port": self.port, "encryption": "none"}
        return relay | {"sender": "node@example.org", "to": ANNA} | changes

    def settings(self, name="physics", **changes):
        return table(f"notify.email.{name}", self.keys(**changes)) + "\n"

    def subjects(self, to=ANNA):
        mails = (each for each in self.mails if each["To"] == to)
        return [each["Subject"].removeprefix("contourd: ") for each in mails]

    @property
    def text(self):
        """All headers and bodies, decoded."""
        return "\n".join(f"{each.items()}\n{each.get_content()}" for each in self.mails)


class Receiver:
    """It answers with each of `statuses`, and then with 200. `requests` has paths and headers."""

    def __init__(self, statuses=(), tls=None, location=""):
        self.posts, self.requests, self.statuses = [], [], list(statuses)
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.posts.append(json.loads(body))
                receiver.requests.append((self.path, dict(self.headers)))
                self.send_response(receiver.statuses.pop(0) if receiver.statuses else 200)
                self.send_header("Location", location)
                self.end_headers()

            def log_message(self, *_):
                """The path is a secret that tests look for in the output."""

        self.server = HTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{self.address}/hook"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()
