import time

from pynetdicom.dimse_primitives import C_ECHO
from pynetdicom.sop_class import Verification

from agent.dimse.scu import Caller, contexts_for
from agent.intake.listener import Listener
from tests.support import wait_until
from tests.support.running import address


def test_a_reply_waits_for_its_asker_while_the_reactor_runs(site):
    request = C_ECHO()
    request.MessageID, request.AffectedSOPClassUID = 7, Verification
    with (
        Listener(site.archive, site.config),
        Caller("SCANNER").connect(address(site), contexts_for([Verification])) as association,
    ):
        association.dimse_timeout = 10
        association.dimse.send_msg(request, association.accepted_contexts[0].context_id)
        time.sleep(0.3)  # the reactor's chance to take it
        _, reply = association.dimse.get_msg(block=True)
    assert reply.MessageIDBeingRespondedTo == 7


def test_once_the_peer_has_gone_every_wait_is_told_so(site):
    with (
        Listener(site.archive, site.config) as listener,
        Caller("SCANNER").connect(address(site), contexts_for([Verification])) as association,
    ):
        listener.ae.shutdown()
        for _ in range(2):
            wait_until(association.dimse.msg_queue.qsize, 10)
            assert association.dimse.get_msg(block=True) == (None, None)
