"""Store objects by STOW-RS (PS3.18 10.5), one in each request, and say what became of each."""

from __future__ import annotations

from http import HTTPStatus

from agent.dicomweb import outcomes
from agent.dicomweb.client import Client, body_of, http_status
from agent.dicomweb.multipart import media_type, pack
from agent.dicomweb.outcomes import JSON, UNKNOWN_SYNTAX, XML
from agent.dimse.scu import DUPLICATE, Answer, Fate, answer_to

DUPLICATES = (DUPLICATE, 0xB00E)  # the second is Azure's own code
NOT_IN_THIS_SYNTAX = Answer(Fate.REFUSED, "It does not take the object's transfer syntax.")


def probe(client: Client) -> None:
    """Whether it is there. Many servers lack OPTIONS, so any answer will do that is no outage."""
    with client.call("OPTIONS", "studies", {}):
        pass


def store_nothing(client: Client) -> None:
    """A request without parts tries the address and the right to store, and leaves no trace."""
    content_type, body = pack()
    headers = {"Content-Type": content_type, "Accept": JSON}
    with client.call("POST", "studies", headers, body) as reply:
        client.require_service(reply, "STOW-RS")


def store(client: Client, file: bytes) -> Answer:
    content_type, body = pack(file)
    headers = {"Content-Type": content_type, "Accept": JSON}
    with client.call("POST", "studies", headers, body) as reply:
        reply_body, status = body_of(reply), reply.status_code
    if not (outcome := outcomes.read(reply_body)):
        client.require_service(reply, "STOW-RS")
    if outcome and not outcome.is_stored:  # whatever the status says
        if outcome.reason == UNKNOWN_SYNTAX:
            return NOT_IN_THIS_SYNTAX
        if outcome.reason in DUPLICATES:  # as after a crash, or a lost reply
            return Answer(Fate.STORED)
        answer = answer_to(outcome.reason, f"reason 0x{outcome.reason:04X}")
        if answer.fate is not Fate.STORED:
            return answer
        return Answer(Fate.OBJECTED, f"It answered with reason 0x{outcome.reason:04X}.")
    if outcome and status in (HTTPStatus.OK, HTTPStatus.ACCEPTED):
        if outcome.reason:
            return Answer(Fate.STORED, f"Stored with a warning: status 0x{outcome.reason:04X}.")
        return Answer(Fate.STORED)
    is_xml = media_type(reply.headers.get("content-type", "")) == XML
    if status == HTTPStatus.OK and (is_xml or not reply_body.strip()):
        return Answer(Fate.STORED)
    if status == HTTPStatus.UNSUPPORTED_MEDIA_TYPE:
        return NOT_IN_THIS_SYNTAX
    if reply.is_success:
        return Answer(
            Fate.OBJECTED, f"It answered {http_status(reply)}, but lists nothing as stored."
        )
    fate = Fate.OBJECTED if reply.is_client_error else Fate.LATER
    return Answer(fate, f"It answered with {http_status(reply)}.")
