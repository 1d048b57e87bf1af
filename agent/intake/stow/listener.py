"""The STOW-RS origin server. It lists an object as stored only once that is safely on disk."""

from __future__ import annotations

import asyncio
import hmac
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Self

import structlog
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from agent.common.http_server import HttpServer
from agent.config.parties import Dicomweb
from agent.config.schema import Config, ConfigError
from agent.config.tls import https_context
from agent.config.web import STOW_ROOT
from agent.dicom.files import text
from agent.dicomweb import outcomes
from agent.dicomweb.outcomes import JSON, XML
from agent.dimse.association import IDLE_SECONDS
from agent.intake.multipart import MultipartReceiver, TooManyError
from agent.intake.open_transfers import OpenTransfers
from agent.intake.receiving import Transfer
from agent.intake.stow.idle_connections import IdleLimitProtocol
from pipelines.contract import InputError

log = structlog.get_logger()


class WebListener:
    """A context manager. A request is to it what an association is to the `Listener`."""

    def __init__(self, open_transfers: OpenTransfers, config: Config) -> None:
        assert config.stow
        self.open_transfers = open_transfers
        self.settings = config.stow
        self.callers = config.web_senders
        self.unclosed: list[Transfer] = []
        https_context(self.settings)  # so that a bad certificate is named at the start
        if faults := token_faults(self.callers):
            raise ConfigError(" ".join(f"dicomweb.{name}: {why}" for name, why in faults.items()))
        paths = (f"{STOW_ROOT}/studies", f"{STOW_ROOT}/studies/{{study}}")
        app = Starlette(routes=[Route(p, self.answer, methods=["POST", "OPTIONS"]) for p in paths])
        app.router.redirect_slashes = False
        self.server = HttpServer(
            app, self.settings.certificate, self.settings.key, http=IdleLimitProtocol, ws="none"
        )

    def __enter__(self) -> Self:
        host, port = self.settings.host, self.settings.port
        try:
            self.server.keep_up(host, port)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Stop what uses that port, or "
                "change [stow]."
            ) from error
        return self

    def __exit__(self, *_: object) -> None:
        self.server.stop()

    def tend(self) -> None:
        self.server.keep_up(self.settings.host, self.settings.port)
        for transfer in list(self.unclosed):
            if self.open_transfers.close(transfer):
                self.unclosed.remove(transfer)

    async def answer(self, request: Request) -> Response:
        host = request.client.host if request.client else ""
        authorization = request.headers.get("authorization", "")
        if not (peer := await run_in_threadpool(self.identify, authorization, host)):
            message = "No peer has this bearer token."
            challenge = {"WWW-Authenticate": "Bearer"}
            return PlainTextResponse(message, HTTPStatus.UNAUTHORIZED, challenge)
        if request.method == "OPTIONS":
            return Response(status_code=HTTPStatus.NO_CONTENT, headers={"Allow": "OPTIONS, POST"})
        if not (transfer := self.open_transfers.admit(peer)):
            message = "Too many associations."
            await run_in_threadpool(self.open_transfers.report_rejection, host, reason=message)
            return PlainTextResponse(message, HTTPStatus.SERVICE_UNAVAILABLE, {"Retry-After": "10"})
        try:
            return await self.take_in(request, transfer)
        except Exception:  # uvicorn would keep it to itself
            log.exception("request failed", peer=peer)
            raise
        finally:
            await run_in_threadpool(self.close, transfer)

    def identify(self, authorization: str, host: str) -> str | None:
        scheme, _, token = authorization.partition(" ")
        names = []
        if scheme.lower() == "bearer":
            for name, caller in self.callers.items():
                with suppress(InputError):  # a token that is taken away lets nobody in
                    if hmac.compare_digest(token.strip().encode(), caller.inbound_token().encode()):
                        names.append(name)
        if len(names) == 1:
            return names[0]
        self.open_transfers.report_rejection(host, reason="No peer has this STOW-RS token.")
        return None

    async def take_in(self, request: Request, transfer: Transfer) -> Response:
        if study := request.path_params.get("study"):
            transfer.is_expected = lambda dataset: text(dataset, "StudyInstanceUID") == study
        status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE
        try:
            if request.headers.get("content-encoding", "identity").lower() != "identity":
                raise InputError("The body must have no Content-Encoding.")
            body = MultipartReceiver(transfer, request.headers.get("content-type", ""))
            status = HTTPStatus.BAD_REQUEST
            await unpack(request, body)
        except InputError as error:
            log.error("request refused", peer=transfer.sender.peer, reason=str(error))
            if isinstance(error, TooManyError):
                status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
            return PlainTextResponse(str(error), status)
        if not body.outcomes:
            return PlainTextResponse("The body holds no object.", HTTPStatus.BAD_REQUEST)
        wanted = request.headers.get("accept", "").lower()
        kind = XML if "xml" in wanted and "json" not in wanted else JSON
        report = await run_in_threadpool(outcomes.write, body.outcomes, kind)
        return Response(report, outcomes.status_of(body.outcomes), media_type=kind)

    def close(self, transfer: Transfer) -> None:
        transfer.end_within(b"")
        if not self.open_transfers.close(transfer):
            self.unclosed.append(transfer)


async def unpack(request: Request, body: MultipartReceiver) -> None:
    """The next bytes are read only when the last are dealt with, which holds the sender back."""
    chunks = request.stream()
    try:
        with suppress(ClientDisconnect, TimeoutError, StopAsyncIteration):
            while True:
                chunk = await asyncio.wait_for(anext(chunks), IDLE_SECONDS)
                await run_in_threadpool(body.feed, chunk)
    finally:
        await run_in_threadpool(body.end)
    if not body.parts.is_whole:
        raise InputError("The body ends before its last boundary. Send all of it again.")


def token_faults(callers: Mapping[str, Dicomweb]) -> dict[str, str]:
    faults = {}
    owners: dict[str, str] = {}
    for name, caller in callers.items():
        try:
            owner = owners.setdefault(caller.inbound_token(), name)
            if owner != name:
                faults[name] = f"It has the same inbound token as {owner}. Give each its own."
        except InputError as error:
            faults[name] = str(error)
    return faults
