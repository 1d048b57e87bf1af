"""Download one large file over a connection that may stall or break, and resume it."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import httpx

from agent import NAME, VERSION
from pipelines.contract import InputError

STALL_SECONDS = 60
PAUSES_SECONDS = (1, 3, 10, 30)  # after each try in a row that got no further
MOST_BYTES = 5_000_000_000
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
Report = Callable[[int, int | None], None]
"""Takes the bytes that are here, and the file's size if the server gave it."""


class DownloadError(InputError):
    """The file could not be had."""


class BrokenOffError(Exception):
    """Another try may get further."""


@dataclass(frozen=True)
class Download:
    """`path` appears only when it is whole. `spare_bytes` stay free on its disk."""

    url: str
    path: Path
    report: Report
    spare_bytes: float = 0

    @property
    def partial(self) -> Path:
        return self.path.with_name(f"{self.path.name}.part")

    @property
    def version_file(self) -> Path:
        """It has the server's ETag or date, so that parts of two versions are never joined."""
        return self.path.with_name(f"{self.path.name}.version")

    def bytes_here(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def run(self) -> None:
        furthest = self.bytes_here()
        pauses = iter(PAUSES_SECONDS)
        with self.client() as client:
            while not self.path.exists():
                try:
                    self.try_once(client)
                except (httpx.TransportError, BrokenOffError) as error:
                    if self.bytes_here() > furthest:
                        furthest = self.bytes_here()
                        pauses = iter(PAUSES_SECONDS)
                    elif (pause := next(pauses, None)) is not None:
                        time.sleep(pause)
                    else:
                        raise DownloadError(self.cause_of(error)) from error
                except httpx.HTTPError as error:
                    raise DownloadError(self.cause_of(error)) from error

    def client(self) -> httpx.Client:
        """It takes its proxy from the environment, and trusts the machine's own authorities too."""
        authorities = httpx.create_ssl_context()
        authorities.load_default_certs()
        try:
            return httpx.Client(
                verify=authorities,
                timeout=STALL_SECONDS,
                follow_redirects=True,
                headers={"Accept-Encoding": "identity", "User-Agent": f"{NAME}/{VERSION}"},
                event_hooks={"request": [self.refuse_plain_http]},
            )
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            # The message would quote the proxy's password.
            raise DownloadError("The proxy in HTTPS_PROXY or ALL_PROXY cannot be used.") from error

    def refuse_plain_http(self, request: httpx.Request) -> None:
        if self.url.startswith("https:") and request.url.scheme != "https":
            raise DownloadError(f"{self.url} leads to an address without encryption.")

    def cause_of(self, error: Exception) -> str:
        cause = str(error).rstrip(".") or type(error).__name__
        if isinstance(error, httpx.TimeoutException):
            cause = f"nothing came for {STALL_SECONDS:g} s"
        message = f"{self.url} could not be fetched: {cause}."
        if self.bytes_here() and self.version_file.exists():
            message += " The same command goes on from where it stopped."
        return message

    def try_once(self, client: httpx.Client) -> None:
        headers = {}
        if self.bytes_here() and self.version_file.exists():
            version = self.version_file.read_text("ascii", "ignore")
            headers = {"Range": f"bytes={self.bytes_here()}-", "If-Range": version}
        with client.stream("GET", self.url, headers=headers) as response:
            size = self.prepare_for(response, headers.get("If-Range"))
            self.require_room(size or 0)
            with self.partial.open("ab") as file:
                for chunk in response.iter_raw():
                    file.write(chunk)
                    if file.tell() > MOST_BYTES:
                        raise DownloadError(f"{self.url} is larger than {MOST_BYTES:,} bytes.")
                    self.report(file.tell(), size)
        if size is not None and self.bytes_here() != size:
            raise BrokenOffError("the server ended it early")
        self.partial.replace(self.path)

    def prepare_for(self, response: httpx.Response, known_version: str | None) -> int | None:
        """Drop what is here, unless the response continues it. Returns the whole file's size."""
        status = response.status_code
        version = version_of(response)
        if status == httpx.codes.OK:
            self.start_again()
            if version:
                self.version_file.write_text(version, "ascii", "ignore")
            length = response.headers.get("Content-Length")
            return int(length) if length else None
        if status in (httpx.codes.PARTIAL_CONTENT, httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE):
            span = CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
            # Some servers pass over If-Range.
            if span and int(span[1]) == self.bytes_here() and version in (None, known_version):
                return int(span[2])
            self.start_again()
            raise BrokenOffError("the server sent another part than was asked for")
        if status in PASSING_STATUSES:
            raise BrokenOffError(f"the server answered {status}")
        raise DownloadError(f"{self.url} could not be fetched: the server answered {status}.")

    def start_again(self) -> None:
        self.partial.unlink(missing_ok=True)
        self.version_file.unlink(missing_ok=True)

    def require_room(self, size: int) -> None:
        needed = size - self.bytes_here() + self.spare_bytes
        if shutil.disk_usage(self.path.parent).free < needed:
            raise InputError(
                f"The download needs {needed / 1e9:.1f} GB free in {self.path.parent}."
            )


def version_of(response: httpx.Response) -> str | None:
    """A weak ETag does not vouch for the bytes."""
    tag = response.headers.get("ETag", "")
    if tag and not tag.startswith("W/"):
        return str(tag)
    return str(response.headers.get("Last-Modified", "")) or None
