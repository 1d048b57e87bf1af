"""Report on the association that a request for storage commitment came on, while it is open."""

from __future__ import annotations

import itertools
import time
from collections import deque
from typing import Any

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.dimse_messages import N_EVENT_REPORT_RSP
from pynetdicom.dimse_primitives import N_EVENT_REPORT

from agent.dicom.commitment import CommitmentReport
from agent.dimse.commitment import as_message
from agent.dimse.workarounds import send_to_the_caller

GRACE_SECONDS = 1  # most callers release at once, and some take a report amiss meanwhile
REPLY_SECONDS = 30


class OpenAssociation:
    """The association's own thread sends, in a pause, so that no two messages are mixed."""

    def __init__(self, event: evt.Event) -> None:
        self.association, self.context = event.assoc, event.context
        self.asked_at = time.perf_counter()
        self.numbers = itertools.count()
        self.outgoing: deque[N_EVENT_REPORT] = deque()
        self.replies: dict[int, Dataset] = {}
        self.requests: set[int] = set()
        self.association.bind(evt.EVT_DIMSE_RECV, self.on_message)

    def add_request(self, request: int) -> None:
        self.requests.add(request)
        self.asked_at = time.perf_counter()

    def when_idle(self) -> None:
        if self.outgoing and self.association.is_established:
            send_to_the_caller(self.association, self.outgoing.popleft(), self.context.context_id)

    def on_message(self, event: Any) -> None:
        if isinstance(event.message, N_EVENT_REPORT_RSP):
            command = event.message.command_set
            self.replies[command.MessageIDBeingRespondedTo] = command

    def send_report(self, report: CommitmentReport) -> Dataset:
        """The peer's status, which is empty if none came."""
        self.wait(self.asked_at + GRACE_SECONDS, None)
        number = next(self.numbers) % 0xFFFF + 1
        self.outgoing.append(as_message(report, self.context.transfer_syntax, number))
        self.wait(time.perf_counter() + REPLY_SECONDS, number)
        self.outgoing.clear()
        return self.replies.pop(number, Dataset())

    def wait(self, until: float, reply: int | None) -> None:
        while self.association.is_established and time.perf_counter() < until:
            if reply in self.replies:
                return
            time.sleep(0.02)
