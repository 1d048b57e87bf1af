"""The messages of the Storage Commitment Push Model (PS3.4 Annex J), in both roles."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import Any, TypeVar

import structlog
from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import build_context, build_role, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import N_EVENT_REPORT
from pynetdicom.dsutils import encode
from pynetdicom.presentation import PresentationContext

from agent.config.parties import Peer
from agent.dicom.commitment import CommitmentReport, Request
from agent.dicom.files import UNCOMPRESSED
from agent.dimse.scu import Caller, UnreachableError, status_text
from pipelines.contract import InputError

log = structlog.get_logger()
PUSH_MODEL, INSTANCE = UID("1.2.840.10008.1.20.1"), UID("1.2.840.10008.1.20.1.1")
REQUEST, ALL_STORED, SOME_FAILED = 1, 1, 2  # the action's type, and the two events'
SUCCESS = 0x0000
PROCESSING_FAILURE = 0x0110
NO_SUCH_INSTANCE = 0x0112
NO_SUCH_EVENT = 0x0113
INVALID_ARGUMENT = 0x0115
NO_SUCH_CLASS = 0x0118
NO_SUCH_ACTION = 0x0123
NOT_AUTHORISED = 0x0124
UNRECOGNISED = 0x0211
RESOURCE_LIMITATION = 0x0213

Message = TypeVar("Message", Request, CommitmentReport)
Reply = tuple[int | Dataset, None]


class RefusalError(Exception):
    """A request or a report is turned down."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def context_to_accept(from_scu: bool, from_scp: bool) -> PresentationContext:
    """A caller that proposes no role gets it too, since many report without one."""
    context = build_context(PUSH_MODEL, list(UNCOMPRESSED))
    context.scu_role, context.scp_role = from_scu, from_scp
    return context


@contextmanager
def connect(caller: Caller, peer: Peer, *handlers: Any, as_scp: bool) -> Iterator[Association]:
    roles = [build_role(PUSH_MODEL, scp_role=True)] if as_scp else []
    contexts = [build_context(PUSH_MODEL, list(UNCOMPRESSED))]
    with caller.connect(peer, contexts, roles, handlers) as association:
        if not association.accepted_contexts:
            what = "reports of" if as_scp else "requests for"
            raise UnreachableError(f"{peer.ae_title} does not take {what} storage commitment.")
        yield association


def probe(caller: Caller, peer: Peer, as_scp: bool) -> None:
    with connect(caller, peer, as_scp=as_scp):
        pass


def send_request(association: Association, request: Request) -> Dataset:
    """The peer's status, which is empty if none came."""
    with suppress(RuntimeError):  # it has closed the association
        return association.send_n_action(request.dataset(), REQUEST, PUSH_MODEL, INSTANCE)[0]
    return Dataset()


def send_report(association: Association, report: CommitmentReport) -> Dataset:
    """The peer's status, which is empty if none came."""
    with suppress(RuntimeError):
        status, _ = association.send_n_event_report(
            report.dataset(), event_of(report), PUSH_MODEL, INSTANCE
        )
        return status
    return Dataset()


def event_of(report: CommitmentReport) -> int:
    return SOME_FAILED if report.failed else ALL_STORED


def as_message(report: CommitmentReport, syntax: UID, number: int) -> N_EVENT_REPORT:
    message = N_EVENT_REPORT()
    message.AffectedSOPClassUID, message.AffectedSOPInstanceUID = PUSH_MODEL, INSTANCE
    message.MessageID, message.EventTypeID = number, event_of(report)
    message.EventInformation = BytesIO(encode(report.dataset(), syntax.is_implicit_VR, True) or b"")
    return message


def on_request(event: evt.Event, take: Callable[[Request], None]) -> Reply:
    """`take` may raise a `RefusalError`."""
    action: Any = event.request
    with replying(event) as status:
        require_address(event, action.RequestedSOPClassUID, action.RequestedSOPInstanceUID)
        if action.ActionTypeID != REQUEST:
            raise RefusalError(NO_SUCH_ACTION, "Storage commitment has no such action.")
        take(parsed(lambda: Request.of(event.action_information)))
    return status, None


def on_report(event: evt.Event, take: Callable[[CommitmentReport], bool]) -> Reply:
    """`take` says whether it knows the transaction."""
    event_report: Any = event.request
    with replying(event) as status:
        require_address(
            event, event_report.AffectedSOPClassUID, event_report.AffectedSOPInstanceUID
        )
        if event_report.EventTypeID not in (ALL_STORED, SOME_FAILED):
            raise RefusalError(NO_SUCH_EVENT, "Storage commitment has no such event.")
        if not take(parsed(lambda: CommitmentReport.of(event.event_information))):
            raise RefusalError(UNRECOGNISED, "The node has not given this peer that transaction.")
    return status, None


@contextmanager
def replying(event: evt.Event) -> Iterator[Dataset]:
    status = Dataset()
    status.Status = SUCCESS
    try:
        yield status
    except RefusalError as error:
        status.Status, status.ErrorComment = error.status, str(error)[:64]
        title = event.assoc.remote["ae_title"]
        log.warning("commitment message refused", ae_title=title, reason=status_text(status))
    except Exception:  # the peer must hear that nothing was noted
        log.exception("commitment message not stored")
        status.Status, status.ErrorComment = PROCESSING_FAILURE, "The archive cannot be written."


def require_address(event: evt.Event, kind: str, instance: str) -> None:
    if kind != PUSH_MODEL or event.context.abstract_syntax != PUSH_MODEL:
        raise RefusalError(NO_SUCH_CLASS, "The class or context is not storage commitment's.")
    if instance != INSTANCE:
        raise RefusalError(NO_SUCH_INSTANCE, f"The SOP instance must be {INSTANCE}.")


def parsed(parse: Callable[[], Message]) -> Message:
    try:
        return parse()
    except InputError as error:
        raise RefusalError(INVALID_ARGUMENT, str(error)) from None
    except Exception:  # noqa: BLE001  (pydicom parses a value when it is first asked for)
        raise RefusalError(INVALID_ARGUMENT, "Its data set is corrupt.") from None
