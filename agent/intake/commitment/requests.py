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
        self.open_associations: dict[Association, OpenAssociation] = {}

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
                self.keep(
                    request,
                    answered[0],
                    Sender(names[0], "").actor,
                    self.open_association_of(event),
                )

            return commitment.on_request(event, take)

        take = partial(take_report, self.archive, asked)
        association.bind(evt.EVT_N_EVENT_REPORT, commitment.on_report, [take])
        association.bind(evt.EVT_N_ACTION, on_request)

    def keep(
        self, request: Request, peer: str, sender: str, open_association: OpenAssociation
    ) -> None:
        """Before it is acknowledged. The same request again gets one report."""
        objects = [list(each) for each in request.objects]
        of_peer = select(CommitmentRequest).filter_by(peer=peer)
        with self.archive.writing() as db:
            earlier = db.scalars(of_peer.filter_by(uid=request.uid)).all()
            kept = next((each for each in earlier if each.objects == objects), None)
            if kept is None:
                if db.scalar(of_peer.offset(MOST_REQUESTS - 1).limit(1)):
                    message = f"{MOST_REQUESTS:,} requests are waiting for their reports."
                    raise RefusalError(RESOURCE_LIMITATION, message)
                kept = CommitmentRequest(peer=peer, sender=sender, uid=request.uid)
                kept.objects, kept.is_duplicate = objects, bool(earlier)
                db.add(kept)
            kept.due_at = 0
            db.flush()
            open_association.add_request(kept.id)

    def open_association_of(self, event: evt.Event) -> OpenAssociation:
        for association in list(self.open_associations):
            if not association.is_established:
                self.open_associations.pop(association, None)
        if event.assoc not in self.open_associations:
            self.open_associations[event.assoc] = OpenAssociation(event)
        return self.open_associations[event.assoc]

    def take_association(self, request: int) -> OpenAssociation | None:
        """A request has one chance of a report on the association that it came on."""
        for open_association in list(self.open_associations.values()):
            if request in open_association.requests and open_association.association.is_established:
                open_association.requests.remove(request)
                return open_association
        return None

    def when_idle(self, association: Association) -> None:
        if open_association := self.open_associations.get(association):
            open_association.when_idle()
