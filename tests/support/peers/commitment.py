"""Peers that speak storage commitment, without the node's own code for its messages."""

from contextlib import contextmanager

from pydicom import uid
from pynetdicom import build_context, build_role, evt, sop_class

from agent.demo.tps import RESULTS, PlanningSystem
from agent.dicom.write.header import item
from agent.dimse.association import TUNED, application_entity
from agent.dimse.workarounds import keep_replies_for_the_asker

PUSH, INSTANCE = sop_class.StorageCommitmentPushModel, sop_class.StorageCommitmentPushModelInstance


def pairs(datasets):
    return [(each.SOPClassUID, each.SOPInstanceUID) for each in datasets]


def message(transaction, objects=(), failed=None):
    def reference(kind, instance, **more):
        return item(ReferencedSOPClassUID=kind, ReferencedSOPInstanceUID=instance, **more)

    dataset = item(TransactionUID=transaction)
    if objects:
        dataset.ReferencedSOPSequence = [reference(*each) for each in objects]
    if failed:
        dataset.FailedSOPSequence = [reference(*k, FailureReason=v) for k, v in failed.items()]
    return dataset


def named_in(items):
    return [(each.ReferencedSOPClassUID, each.ReferencedSOPInstanceUID) for each in items]


def outcome(event):
    """A report's transaction, its event type, and each instance's failure reason or 0."""
    said = event.event_information
    items = [*said.get("ReferencedSOPSequence", []), *said.get("FailedSOPSequence", [])]
    reasons = {each.ReferencedSOPInstanceUID: each.get("FailureReason", 0) for each in items}
    return said.TransactionUID, event.event_type, reasons


@contextmanager
def calling(site, title, roles=(), handlers=()):
    contexts = [build_context(PUSH), build_context(uid.CTImageStorage)]
    association = application_entity(title).associate(
        *("127.0.0.1", site.port, contexts, "CONTOURD"),
        ext_neg=[*roles],
        evt_handlers=[TUNED, *handlers],
    )
    keep_replies_for_the_asker(association)
    try:
        yield association
    finally:
        association.release()


def report(site, said, title="TPS", with_role=True, event=None, instance=INSTANCE):
    """On a new association. Returns the node's status."""
    event = event or 1 + ("FailedSOPSequence" in said)
    with calling(site, title, [build_role(PUSH, scp_role=True)] * with_role) as association:
        return association.send_n_event_report(said, event, PUSH, instance)[0].Status


class Committer(PlanningSystem):
    """It notes requests and reports. With `at_once`, it confirms on the same association."""

    def __init__(self, folder, port):
        super().__init__(folder, port, (*RESULTS, uid.CTImageStorage))
        self.ae.add_supported_context(PUSH, scu_role=True, scp_role=True)
        self.at_once, self.status, self.asked_on, self.replied_on = False, 0, None, None
        self.requests, self.reports, self.roles, self.replies = [], [], [], []

    def __enter__(self):
        self.folder.mkdir(exist_ok=True)
        handlers = [
            TUNED,
            (evt.EVT_C_STORE, self.on_store),
            (evt.EVT_N_ACTION, self.on_request),
            (evt.EVT_N_EVENT_REPORT, self.on_report),
            (evt.EVT_PDU_SENT, self.on_sent),
        ]
        self.ae.start_server(("127.0.0.1", self.port), False, evt_handlers=handlers)
        return self

    def on_request(self, event):
        asked, self.asked_on = event.action_information, event.assoc
        self.requests.append((asked.TransactionUID, named_in(asked.ReferencedSOPSequence)))
        if self.at_once:  # even before it replies, which a node must bear too
            status, _ = event.assoc.send_n_event_report(asked, 1, PUSH, INSTANCE)
            self.replies.append(status.Status)
        return self.status, None

    def on_sent(self, event):
        if event.assoc is self.asked_on:
            self.replied_on = event.assoc

    def on_report(self, event):
        (context,) = event.assoc.accepted_contexts
        self.roles.append((context.as_scu, context.as_scp))
        self.reports.append(outcome(event))
        return 0, None
