"""Give each request for storage commitment its report, however long its peer is away."""

from __future__ import annotations

from collections import Counter

import structlog
from pydicom import Dataset
from sqlalchemy import delete, select, update
from sqlalchemy.orm import undefer

from agent.archive import audit
from agent.archive.backoff import OUTAGE
from agent.archive.store import Archive
from agent.archive.tables import CommitmentRequest
from agent.config.schema import Config
from agent.dicom.commitment import CommitmentReport, Reason, Reference, Request, words_for
from agent.dimse import commitment
from agent.dimse.scu import Caller, UnreachableError, is_success
from agent.intake.commitment.verification import judge
from agent.intake.listener import Listener

log = structlog.get_logger()
MOST_TRIES = 7 * 24 * 60  # a minute apart


def peers_to_answer(archive: Archive, config: Config) -> list[str]:
    """What any other has asked is dropped."""
    names = [name for name, peer in config.peers.items() if peer.answer_commitment]
    with archive.writing() as db:
        db.execute(delete(CommitmentRequest).where(CommitmentRequest.peer.not_in(names)))
        db.execute(update(CommitmentRequest).values(due_at=0))
    return names


class Reporter:
    """For one peer, so that its outage holds up no other."""

    def __init__(self, listener: Listener, name: str) -> None:
        self.listener, self.archive, self.name = listener, listener.archive, name
        self.caller, self.peer = Caller.of(listener.config), listener.config.peers[name]

    def turn(self) -> float | None:
        is_due = OUTAGE.has_come(CommitmentRequest.due_at)
        due = select(CommitmentRequest).filter_by(peer=self.name).where(is_due)
        first = due.order_by(CommitmentRequest.tries, CommitmentRequest.id).limit(1)
        with self.archive.reading() as db:
            if not (request := db.scalar(first.options(undefer(CommitmentRequest.objects)))):
                return None
        try:
            if self.answer(request):
                return 0
            unanswered = due.filter_by(id=request.id)
            log.warning("commitment report unanswered", peer=self.name)
        except UnreachableError as error:  # those not yet tried may have an open association
            unanswered = due.where(
                (CommitmentRequest.tries > 0) | (CommitmentRequest.id == request.id)
            )
            log.warning("commitment not reported", peer=self.name, reason=str(error))
        with self.archive.writing() as db:
            for each in db.scalars(unanswered).all():
                each.tries += 1
                each.due_at = OUTAGE.next_try(each.tries)
                if each.tries >= MOST_TRIES:
                    db.delete(each)
                    audit.record(db, audit.COMMITMENT_UNREPORTED, each.sender, transaction=each.uid)
        return 0

    def answer(self, request: CommitmentRequest) -> bool:
        open_association = self.listener.commitment_scp.take_association(request.id)
        if request.tries and not open_association:  # hash nothing in vain while the peer is away
            commitment.probe(self.caller, self.peer, as_scp=True)
        report = self.report_on(request)
        status = open_association.send_report(report) if open_association else Dataset()
        if not is_success(status):
            with commitment.connect(self.caller, self.peer, as_scp=True) as association:
                status = commitment.send_report(association, report)
        if "Status" in status:
            self.close(request, report, status.Status)
        return "Status" in status

    def report_on(self, stored: CommitmentRequest) -> CommitmentReport:
        """Anew for each try, since files may have gone meanwhile."""
        request = Request(stored.uid, [Reference(kind, uid) for kind, uid in stored.objects])
        if stored.is_duplicate:
            failed = dict.fromkeys(request.objects, Reason.DUPLICATE_TRANSACTION)
            return CommitmentReport(request.uid, [], failed)
        self.listener.catch_up(stored.sender)
        return judge(self.archive, request, stored.sender)

    def close(self, request: CommitmentRequest, report: CommitmentReport, status: int) -> None:
        failed = {words_for([why])[0]: n for why, n in Counter(report.failed.values()).items()}
        details = {"confirmed": len(report.confirmed), "failed": failed, "status": f"{status:04X}"}
        with self.archive.writing() as db:
            db.execute(delete(CommitmentRequest).filter_by(id=request.id))
            event = audit.COMMITMENT_REPORTED
            audit.record(db, event, request.sender, transaction=request.uid, **details)
        write_log = log.warning if failed or status else log.info
        write_log(event.name, peer=self.name, **details)
