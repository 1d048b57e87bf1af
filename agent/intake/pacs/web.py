"""Query a PACS with QIDO-RS, and retrieve from it with WADO-RS."""

from __future__ import annotations

from collections.abc import Sequence
from http import HTTPStatus

import httpx
from pydicom import Dataset

from agent.archive.store import Archive
from agent.config.schema import Config
from agent.dicomweb.client import connect, http_status
from agent.dicomweb.multipart import FILES
from agent.dicomweb.qido import search
from agent.dimse.scu import UnreachableError
from agent.intake.multipart import MultipartReceiver
from agent.intake.pacs.base import MOST_MATCHES, RETRIEVE_SECONDS, TOO_MANY, Entry, Pacs
from agent.intake.receiving import Transfer
from pipelines.contract import InputError

# As it is stored, if the server will: Explicit VR, the default, cannot hold a long contour.
ACCEPTED = (f"{FILES}; transfer-syntax=*", FILES)


class WebPacs(Pacs):
    def __init__(self, archive: Archive, config: Config, name: str) -> None:
        super().__init__(archive, config, name)
        self.peer = config.dicomweb[name]

    def find(self, queries: Sequence[Dataset]) -> list[list[Dataset]]:
        with connect(self.peer) as client:
            found = [search(client, asked, MOST_MATCHES) for asked in queries]
        if any(len(matches) > MOST_MATCHES for matches in found):
            raise InputError(TOO_MANY)
        return found

    def receive(self, entry: Entry, transfer: Transfer) -> None:
        """The address is made of the UIDs. A match's RetrieveURL could name any host."""
        path = f"studies/{entry.study.uid}/series/{entry.uid}"
        with connect(self.peer) as client:
            for kind in ACCEPTED:
                with client.call("GET", path, {"Accept": kind}, seconds=RETRIEVE_SECONDS) as reply:
                    if reply.status_code != HTTPStatus.NOT_ACCEPTABLE or kind == ACCEPTED[-1]:
                        take_in(reply, transfer)
                        return


def take_in(reply: httpx.Response, transfer: Transfer) -> None:
    if reply.status_code not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
        raise InputError(f"It answered with {http_status(reply)}.")
    body = MultipartReceiver(transfer, reply.headers.get("content-type", ""))
    try:
        for chunk in reply.iter_bytes():
            body.feed(chunk)
    finally:
        body.end()
    if not body.parts.is_whole:
        raise UnreachableError("It broke off before the end of the series.")
    if reply.status_code == HTTPStatus.PARTIAL_CONTENT or not body.outcomes:
        raise InputError(f"It could not send every image ({http_status(reply)}).")
    if refused := sum(not each.is_stored for each in body.outcomes):
        raise InputError(f"The node refused {refused} of its objects. The audit trail says why.")
