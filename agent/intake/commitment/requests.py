"""Storage commitment on the node's port: peers' requests, and destinations' reports."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from pynetdicom import evt
from pynetdicom.association import Association
from sqlalchemy import select

from agent.archive.instances.filing import Sender
from agent.archive.jobs.storage_commitment import take_report
from agent.archive.store import Archive
from agent.archive.tables import CommitmentRequest
from agent.config.schema import Config
from agent.dicom.commitment import Request
from agent.dimse import commitment
from agent.dimse.commitment import NOT_AUTHORISED, RESOURCE_LIMITATION, RefusalError
from agent.intake.commitment.same_association import OpenAssociation

MOST_REQUESTS = 10_000  # of one peer, unanswered


class CommitmentScp:
    def __init__(self, archive: Archive, config: Config) -> None:
        self.archive, self.config = archive, config
        self.lines: dict[Association, OpenAssociation] = {}

    def offer(self, association: Association, names: Sequence[str]) -> None:
        """Before the negotiation: only the roles that the settings give to these names."""
        asked = [name for name in names if self.config.peers[name].ask_commitment]
        answered = [name for name in names if self.config.peers[name].answer_commitment]
        if not (asked or answered):
            return
        context = commitment.context_to_accept(from_scu=bool(answered), from_scp=bool(asked))
        acceptor = association.acceptor
        acceptor.supported_contexts = [*acceptor.supported_contexts, context]

        def on_request(event: evt.Event) -> commitment.Reply:
            def take(request: Request) -> None:
                if not answered:
                    raise RefusalError(NOT_AUTHORISED, "This peer lacks `answer_commitment`.")
                self.keep(request, answered[0], Sender(names[0], "").actor, self.line_of(event))

            return commitment.on_request(event, take)

        take = partial(take_report, self.archive, asked)
        association.bind(evt.EVT_N_EVENT_REPORT, commitment.on_report, [take])
        association.bind(evt.EVT_N_ACTION, on_request)

    def keep(self, request: Request, peer: str, sender: str, line: OpenAssociation) -> None:
        """Before it is acknowledged. The same request again gets one report."""
        objects = [list(each) for each in request.objects]
        theirs = select(CommitmentRequest).filter_by(peer=peer)
        with self.archive.writing() as db:
            earlier = db.scalars(theirs.filter_by(uid=request.uid)).all()
            if not (kept := next((each for each in earlier if each.objects == objects), None)):
                if db.scalar(theirs.offset(MOST_REQUESTS - 1).limit(1)):
                    said = f"{MOST_REQUESTS:,} requests are waiting for their reports."
                    raise RefusalError(RESOURCE_LIMITATION, said)
                kept = CommitmentRequest(peer=peer, sender=sender, uid=request.uid)
                kept.objects, kept.is_duplicate = objects, bool(earlier)
                db.add(kept)
            kept.due_at = 0
            db.flush()
            line.carries(kept.id)

    def line_of(self, event: evt.Event) -> OpenAssociation:
        for association in [*self.lines]:
            if not association.is_established:
                self.lines.pop(association, None)
        if event.assoc not in self.lines:
            self.lines[event.assoc] = OpenAssociation(event)
        return self.lines[event.assoc]

    def take_line(self, request: int) -> OpenAssociation | None:
        """A request has one chance of a report on the association that it came on."""
        for line in [*self.lines.values()]:
            if request in line.requests and line.association.is_established:
                line.requests.remove(request)
                return line
        return None

    def when_idle(self, association: Association) -> None:
        if line := self.lines.get(association):
            line.when_idle()
