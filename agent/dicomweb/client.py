"""Call a DICOMweb server. Nothing goes to any host but the one in the settings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus

import httpx

from agent import NAME, VERSION
from agent.config.tls import client_context
from agent.config.web import Endpoint
from agent.dimse.association import IDLE_SECONDS
from agent.dimse.scu import UnreachableError
from pipelines.contract import InputError

CONNECT_SECONDS, MOST_REDIRECTS, MOST_ANSWER_BYTES = 10, 3, 2**24
OUTAGE_STATUSES = (408, 429, 502, 503, 504)


@dataclass(frozen=True)
class Client:
    """Its messages quote no path, query or text of the server's: those may hold IDs and tokens."""

    root: str
    http: httpx.Client

    @contextmanager
    def call(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        body: bytes | None = None,
        seconds: float = IDLE_SECONDS,
    ) -> Iterator[httpx.Response]:
        """The reply, with its body still to be read. An outage raises UnreachableError."""
        timeout = httpx.Timeout(seconds, connect=CONNECT_SECONDS)
        request = self.http.build_request(
            method, f"{self.root}/{path}", content=body, headers=headers, timeout=timeout
        )
        try:
            with closing(self.follow(request)) as reply:
                if reply.status_code == HTTPStatus.UNAUTHORIZED:
                    raise self.access_denied(reply)
                if reply.status_code in OUTAGE_STATUSES:
                    raise UnreachableError(f"{self.root} is not available ({http_status(reply)}).")
                yield reply
        except httpx.ConnectError as error:
            raise UnreachableError(f"{self.root} cannot be reached: {error}") from None
        except httpx.TimeoutException:
            raise UnreachableError(f"{self.root} did not answer in time.") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise UnreachableError(f"{self.root} broke off ({type(error).__name__}).") from None

    def follow(self, request: httpx.Request) -> httpx.Response:
        """httpx would drop the token for another host, but still send it the patient's data."""
        for _ in range(MOST_REDIRECTS + 1):
            reply = self.http.send(request, stream=True)
            if not (onward := reply.next_request):
                return reply
            reply.close()
            if (origin_of(onward), onward.method) != (origin_of(request), request.method):
                raise UnreachableError(
                    f"{self.root} redirects to {origin_of(onward)} ({http_status(reply)}), which "
                    "is not followed. Give its final address as `url`."
                )
            request = onward
        raise UnreachableError(f"{self.root} redirects over {MOST_REDIRECTS} times.")

    def access_denied(self, reply: httpx.Response) -> UnreachableError:
        return UnreachableError(
            f"{self.root} does not let the node in ({http_status(reply)}). Check `token_file`, or "
            "`user` and `password_file`."
        )

    def require_service(self, reply: httpx.Response, service: str) -> None:
        """These answers would be the same for any other object or query."""
        if reply.status_code == HTTPStatus.FORBIDDEN:
            raise self.access_denied(reply)
        is_page = reply.is_success and "html" in reply.headers.get("content-type", "").lower()
        if is_page or reply.status_code in (404, 405, 501):
            found = "a web page" if is_page else http_status(reply)
            raise UnreachableError(
                f"{self.root} offers no {service} ({found}). `url` must be its DICOMweb root."
            )


@contextmanager
def connect(peer: Endpoint) -> Iterator[Client]:
    """With no proxy or .netrc from the environment."""
    assert peer.url
    headers = {"User-Agent": f"{NAME}/{VERSION}", "Accept-Encoding": "identity"}
    try:
        headers |= peer.authorization()
        tls = peer.url.startswith("https") and client_context(peer, "[dicomweb]")
    except InputError as error:
        raise UnreachableError(str(error)) from None
    with httpx.Client(headers=headers, verify=tls, trust_env=False) as http:
        yield Client(peer.url, http)


def origin_of(request: httpx.Request) -> str:
    return f"{request.url.scheme}://{request.url.netloc.decode()}"


def http_status(reply: httpx.Response) -> str:
    return f"HTTP {reply.status_code} {httpx.codes.get_reason_phrase(reply.status_code)}".strip()


def body_of(reply: httpx.Response) -> bytes:
    body = bytearray()
    for chunk in reply.iter_bytes():
        body += chunk
        if len(body) > MOST_ANSWER_BYTES:
            raise UnreachableError(f"Its answer is longer than {MOST_ANSWER_BYTES >> 20} MiB.")
    return bytes(body)
