"""Each test shows the need for the pieces that the comment above it names."""

import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import current_thread

import pytest
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.dimse_primitives import C_ECHO
from pynetdicom.fsm import InvalidEventError
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.sop_class import Verification

from agent.delivery import storage_commitment
from agent.demo.scanner import transmit
from agent.dicom.files import read
from agent.dicom.write.synthetic import new_study
from agent.dimse import workarounds
from agent.dimse.scu import Caller, Fate, UnreachableError, contexts_for, send
from agent.intake.commitment.reporting import Reporter
from agent.intake.listener import Listener
from agent.intake.receiving import Transfer
from tests.support import wait_until
from tests.support.patients.scans import series
from tests.support.peers.commitment import INSTANCE, PUSH, Committer, calling, message, pairs
from tests.support.peers.ports import free_port
from tests.support.running import address


@pytest.fixture
def listener(site):
    site.configure(more='[peers.far]\nae_title = "FAR"\nhost = "127.0.0.9"')
    with Listener(site.archive, site.config) as listener:
        yield listener


@pytest.fixture
def node(site, listener):
    return address(site)


# connection_of
def test_many_senders_at_once_are_served_without_nagle_delays(site, listener, node):
    scanner = AE("SCANNER")
    scanner.add_requested_context(uid.CTImageStorage)
    associations = [
        scanner.associate("127.0.0.1", site.port, ae_title="CONTOURD") for _ in range(14)
    ]
    sockets = [association.dul.socket.socket for association in listener.transfers]
    assert [bool(s.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)) for s in sockets] == [
        True
    ] * 14
    assert all(association.is_established for association in associations)
    scanner.shutdown()


# connection_of
def test_a_caller_that_stalls_within_a_pdu_is_dropped(site, node, monkeypatch):
    monkeypatch.setattr("agent.dimse.association.IDLE_SECONDS", 0.2)
    with socket.create_connection(("127.0.0.1", site.port), 20) as caller:
        caller.sendall(b"\x01\0" + (500).to_bytes(4) + b"only a part")
        assert caller.recv(1) == b""


# limit_pdus
def test_a_pdu_that_claims_gigabytes_is_not_waited_for(site, node):
    with socket.create_connection(("127.0.0.1", site.port), 20) as caller:
        caller.sendall(b"\x01\0\xff\xff\xff\xff")
        assert caller.recv(1) == b""
    assert transmit(series()[:1], node)[0].fate is Fate.STORED


# screen_connections
def test_silent_connections_keep_no_sender_out(site, node, monkeypatch):
    monkeypatch.setattr("agent.intake.silent_connections.MOST_SILENT_CONNECTIONS", 80)
    with ExitStack() as stack:
        place = "127.0.0.1", site.port
        silent = [stack.enter_context(socket.create_connection(place, 20)) for _ in range(90)]
        assert transmit(series()[:1], node)[0].fate is Fate.STORED
        assert select.select(silent, [], [], 20)[0][0].recv(1) == b""


# lengthen_backlog
def test_a_burst_of_callers_can_wait_to_be_accepted():
    with (
        AE().make_server(("127.0.0.1", 0), contexts=contexts_for([Verification])) as server,
        ExitStack() as stack,
    ):
        workarounds.lengthen_backlog(server)
        place = server.server_address
        callers = [stack.enter_context(socket.create_connection(place, 5)) for _ in range(20)]
        assert {caller.getpeername() for caller in callers} == {place}


# calling_title, send_rejection, why_rejected
@pytest.mark.parametrize(
    ("calling", "called"), [("STRANGER", "CONTOURD"), ("FAR", "CONTOURD"), ("SCANNER", "OTHER")]
)
def test_a_wrong_title_or_host_is_turned_away_and_audited_once(site, node, calling, called):
    for _ in range(3):
        with pytest.raises(UnreachableError, match="AE title not recognised"):
            Caller(calling).echo(node.model_copy(update={"ae_title": called}))
    assert wait_until(site.events) == ["association rejected"]
    assert site.trail()[0]["details"]["ae_title"] == calling


# end_if_unasked: in the listener the fault is a race, so this shows it in a bare server
def test_pynetdicom_cannot_abort_before_the_request(monkeypatch):
    ae, errors = AE(), []
    ae.acse_timeout = 5
    monkeypatch.setattr("threading.excepthook", errors.append)
    server = ae.start_server(("127.0.0.1", 0), False, contexts=contexts_for([Verification]))
    with socket.create_connection(server.server_address, 20):
        (association,) = wait_until(lambda: ae.active_associations)
        wait_until(lambda: association.dul.state_machine.current_state == "Sta2")
        ae.shutdown()
    assert wait_until(lambda: errors, 10)[0].exc_type is InvalidEventError


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("said", [b"", b"\x01\0" + (500).to_bytes(4) + b"only a part"])
def test_stopping_hangs_up_on_a_caller_that_has_asked_for_nothing(site, said):
    with socket.socket() as caller:
        with Listener(site.archive, site.config):
            caller.connect(("127.0.0.1", site.port))
            caller.sendall(said)
            Caller("SCANNER").echo(address(site))
        caller.settimeout(20)
        assert caller.recv(1) == b""


# arriving_data, arriving_file_start
def test_an_abort_within_the_next_series_first_image_spares_the_one_before(site, listener, node):
    whole, cut = series(), series(study=new_study("P2"))
    with Caller("SCANNER").connect(node, contexts_for([uid.CTImageStorage])) as association:
        for dataset in whole:
            send(association, dataset)
        send_pdu = association.dul.send_pdu

        def abort_within_the_object(primitive):
            for number, (context, fragment) in enumerate(
                fragments := getattr(primitive, "presentation_data_value_list", [])
            ):
                if fragment[0] == 0x02:  # a data set's last fragment
                    fragments[number] = context, b"\0" + fragment[1:-100]
                    send_pdu(primitive)
                    return association.abort()
            return send_pdu(primitive)

        association.dul.send_pdu, association.dimse_timeout = abort_within_the_object, 0.01
        send(association, cut[-1])
    transmit(cut[:-1], node)
    wait_until(lambda: not (listener.series_being_fed() or listener.transfers))
    site.work()
    assert [site.verdict(scan[0])["status"] for scan in (whole, cut)] == ["routed", "waiting"]


# divert_data
def test_a_large_object_leaves_memory_as_it_arrives(site, node, monkeypatch):
    kept, keep = [], Transfer.keep
    monkeypatch.setattr("agent.intake.spooling.MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(Transfer, "keep", lambda visit, it: keep(visit, it) or kept.append(it))
    (image,) = series()[:1]
    image.PixelData = bytes(300_000)
    transmit([image], node)
    assert [isinstance(each, bytes) for each in kept] == [False]
    assert read(*site.config.data_dir.rglob("*.dcm")) == image


# drop_endless_command
def test_a_command_that_never_ends_is_not_kept(listener, node, monkeypatch):
    monkeypatch.setattr(workarounds, "MOST_BYTES_IN_MEMORY", 1000)
    with Caller("SCANNER").connect(node, contexts_for([Verification])) as association:
        (acceptor,) = listener.transfers
        for _ in range(20):
            fragment = P_DATA()
            fragment.presentation_data_value_list.append((1, b"\x01" + bytes(600)))
            association.dul.send_pdu(fragment)
    assert acceptor.dimse.message.encoded_command_set.tell() < 2000


# keep_replies_for_the_asker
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


# keep_replies_for_the_asker
def test_once_the_peer_has_gone_every_wait_is_told_so(site):
    with (
        Listener(site.archive, site.config) as listener,
        Caller("SCANNER").connect(address(site), contexts_for([Verification])) as association,
    ):
        listener.ae.shutdown()
        for _ in range(2):
            wait_until(association.dimse.msg_queue.qsize, 10)
            assert association.dimse.get_msg(block=True) == (None, None)


# keep_replies_for_the_asker, serve_next_report
def test_a_report_after_the_reply_is_served_by_the_asker_itself(site, tmp_path, monkeypatch):
    monkeypatch.setattr("agent.delivery.storage_commitment.LINGER_SECONDS", 90)
    site.configure("ask_commitment = true")
    site.take(series())
    threads, take = [], storage_commitment.take_report
    monkeypatch.setattr(
        storage_commitment,
        "take_report",
        lambda *its: threads.append(current_thread().name) or take(*its),
    )
    with Committer(tmp_path, site.tps_port) as tps, ThreadPoolExecutor(1, "asker") as pool:
        site.deliver()
        turn = pool.submit(storage_commitment.CommitmentScu(site.archive, site.config, "tps").turn)
        workarounds.keep_replies_for_the_asker(line := wait_until(lambda: tps.replied_on))
        status, _ = line.send_n_event_report(message(*tps.requests[0]), 1, PUSH, INSTANCE)
        turn.result()
    assert status.Status == 0
    assert threads == ["asker_0"]
    assert {each["commitment"] for each in site.jobs()[0]["deliveries"]} == {"confirmed"}


# send_to_the_caller
def test_a_caller_may_go_on_before_it_answers_a_report(site, monkeypatch):
    monkeypatch.setattr("agent.intake.commitment.same_association.GRACE_SECONDS", 0)
    site.configure(scanner=f"answer_commitment = true\nport = {free_port()}")
    image, stored = series()[0], []

    def store_first(event):
        stored.append(event.assoc.send_c_store(image).Status)
        return 0, None

    with (
        Listener(site.archive, site.config) as listener,
        calling(site, "SCANNER", handlers=[(evt.EVT_N_EVENT_REPORT, store_first)]) as line,
        ThreadPoolExecutor() as pool,
    ):
        line.send_n_action(message("1.2", pairs([image])), 1, PUSH, INSTANCE)
        turn = pool.submit(Reporter(listener, "scanner").turn)
        wait_until(lambda: workarounds.serve_next_report(line, 0.1))
        turn.result()
    assert stored == [0]
    assert "commitment reported" in site.events()
