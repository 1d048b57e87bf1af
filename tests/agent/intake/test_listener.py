import errno
import resource
import select
import socket
import stat
from contextlib import ExitStack

import pytest
from pydicom import uid
from pynetdicom import AE, build_context
from pynetdicom.sop_class import Verification

from agent.demo.scanner import transmit
from agent.dicom.files import pixels_of, read
from agent.dicom.synthetic import new_study
from agent.dimse.scu import Caller, Fate, UnreachableError, contexts_for, send
from agent.intake.listener import Listener
from agent.routing.settling import unrouted_series
from pipelines.contract import InputError
from pipelines.imaging.geometry import upright
from tests.support import call, wait_until
from tests.support.running import address
from tests.support.scans import save, series, toy_image, values


@pytest.fixture
def listener(site):
    site.configure(more='[peers.far]\nae_title = "FAR"\nhost = "127.0.0.9"')
    with Listener(site.archive, site.config) as listener:
        yield listener


@pytest.fixture
def node(site, listener):
    return address(site)


def settled_series(*arguments):
    return unrouted_series(*arguments)[0]


def stored(site):
    return sorted((site.config.data_dir / "images").rglob("*.dcm"))


def test_dcmtk_can_echo_and_store_with_one_audit_entry_for_the_series(site, node, tmp_path):
    to_node = ("-aet", "SCANNER", "-aec", "CONTOURD", "127.0.0.1", site.port)
    assert call("echoscu", *to_node).returncode == 0
    assert call("storescu", *to_node, *save(series(), tmp_path / "in")).returncode == 0
    (entry,) = wait_until(site.trail)
    assert (entry["code"], entry["action"], entry["details"]) == (
        110104,
        "C",
        {"objects": {"new": 12}},
    )
    assert [stat.S_IMODE(path.stat().st_mode) for path in stored(site)] == [0o600] * 12
    assert stat.S_IMODE(site.config.data_dir.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("calling", "called"), [("STRANGER", "CONTOURD"), ("FAR", "CONTOURD"), ("SCANNER", "OTHER")]
)
def test_a_wrong_title_or_host_is_turned_away_and_audited_once(site, node, calling, called):
    for _ in range(3):
        with pytest.raises(UnreachableError):
            Caller(calling).echo(node.model_copy(update={"ae_title": called}))
    assert wait_until(site.events) == ["association rejected"]


def test_what_can_be_decoded_is_accepted_and_the_rest_leaves_a_trace(site, node):
    offered = [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000, uid.JPEGExtended12Bit]
    scanner = AE("SCANNER")
    for syntaxes in (*offered, uid.MPEG2MPML, [uid.JPEGBaseline8Bit, uid.RLELossless]):
        scanner.add_requested_context(uid.CTImageStorage, syntaxes)
    scanner.add_requested_context(uid.RTStructureSetStorage, uid.UncompressedTransferSyntaxes[::-1])
    scanner.add_requested_context("1.2.3.4")
    for _ in range(2):
        association = scanner.associate("127.0.0.1", site.port, ae_title="CONTOURD")
        accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
        association.release()
    assert accepted == [*offered, uid.RLELossless, uid.ImplicitVRLittleEndian]
    (entry,) = wait_until(site.trail)
    assert entry["actor"] == "peer scanner"
    assert "SOP class 1.2.3.4; transfer syntax MPEG2" in entry["details"]["reason"]


@pytest.mark.parametrize("option", ["+td", "+tb"])
def test_deflated_and_big_endian_senders_need_not_convert(site, node, tmp_path, option):
    (path,) = save(slices := series()[5:6], tmp_path)
    call("dcmconv", option, path, path, check=True)
    dataset = read(path)
    contexts = [build_context(dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)]
    with Caller("SCANNER").connect(node, contexts) as association:
        assert association.send_c_store(path).Status == 0
    assert (pixels_of(read(*stored(site))) == pixels_of(slices[0])).all()


def test_a_cut_off_image_is_refused_and_the_others_are_kept(site, node):
    slices = series()[:3]
    slices[1].PixelData = slices[1].PixelData[:100]
    good, bad, last = transmit(slices, node)
    assert (good.fate, last.fate, len(stored(site))) == (Fate.STORED, Fate.STORED, 2)
    assert "0xC000 Not stored: it is cut off" in bad.message


def test_a_full_disk_is_answered_as_such_and_the_node_recovers(site, node):
    large = series(
        upright(values(toy_image()).repeat(40, 1).repeat(40, 2)[:1], (1, 1, 1), (0, 0, 0))
    )
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        (answer,) = transmit(large, node)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "0xA700 The disk that holds the data folder is full" in answer.message
    assert [path for path in (site.config.data_dir / "images").rglob("*") if path.is_file()] == []
    assert transmit(large, node)[0].fate is Fate.STORED


def test_text_in_uids_steers_no_path(site, node, tmp_path):
    transmit(series(SeriesInstanceUID="../../../escape", StudyInstanceUID="/tmp")[:1], node)
    assert len(stored(site)) == 1
    assert not list(tmp_path.rglob("*escape*"))


def test_a_series_settles_only_when_quiet_and_no_association_feeds_it(site, listener, node):
    first, *_ = slices = series()
    with Caller("SCANNER").connect(node, contexts_for([first.SOPClassUID])) as association:
        send(association, first)
        assert settled_series(site.archive, 0, listener.series_being_fed()) == []
    for dataset in slices[1:3]:
        transmit([dataset], node)
    assert settled_series(site.archive, 600, ()) == []
    wait_until(lambda: not listener.series_being_fed())
    assert settled_series(site.archive, 0, ()) == [first.SeriesInstanceUID]


def test_a_series_waits_for_a_sibling_that_is_still_arriving(site):
    study = new_study("P")
    early, late, unrelated = series(study=study), series(study=study), series()
    site.receive([early[0], late[0], unrelated[0]])
    settled = settled_series(site.archive, 0, {late[0].SeriesInstanceUID})
    assert settled == [unrelated[0].SeriesInstanceUID]


def test_many_senders_at_once_are_served_without_nagle_delays(site, listener, node):
    scanner = AE("SCANNER")
    scanner.add_requested_context(uid.CTImageStorage)
    associations = [
        scanner.associate("127.0.0.1", site.port, ae_title="CONTOURD") for _ in range(14)
    ]
    sockets = [association.dul.socket.socket for association in listener.visits]
    assert [bool(s.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)) for s in sockets] == [
        True
    ] * 14
    assert all(association.is_established for association in associations)
    scanner.shutdown()


def test_every_wait_on_a_peer_has_a_limit(listener):
    kinds = ("connection", "acse", "dimse", "network")
    assert all(getattr(listener.ae, f"{kind}_timeout") for kind in kinds)


def test_a_port_in_use_is_named(site, listener):
    with pytest.raises(InputError, match=f"Cannot listen on 127.0.0.1:{site.port}"):
        Listener(site.archive, site.config).__enter__()


def test_a_caller_that_stalls_within_a_pdu_is_dropped(site, node, monkeypatch):
    monkeypatch.setattr("agent.dimse.association.IDLE_SECONDS", 0.2)
    with socket.create_connection(("127.0.0.1", site.port), 20) as caller:
        caller.sendall(b"\x01\0" + (500).to_bytes(4) + b"only a part")
        assert caller.recv(1) == b""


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


def test_a_pdu_that_claims_gigabytes_is_not_waited_for(site, node):
    with socket.create_connection(("127.0.0.1", site.port), 20) as caller:
        caller.sendall(b"\x01\0\xff\xff\xff\xff")
        assert caller.recv(1) == b""
    assert transmit(series()[:1], node)[0].fate is Fate.STORED


def test_an_acknowledged_image_is_indexed_once_the_index_can_be_written_again(
    site, listener, node, monkeypatch
):
    def unwritable(*_, **__):
        raise OSError(errno.ENOSPC, "full")

    first, second, third = series()[:3]
    monkeypatch.setattr("agent.intake.receiving.MOST_UNINDEXED", 1)
    with Caller("SCANNER").connect(node, contexts_for([first.SOPClassUID])) as association:
        assert send(association, first).fate is Fate.STORED
        monkeypatch.setattr("agent.archive.filing.append", unwritable)
        assert [send(association, each).fate for each in (second, third)] == [
            Fate.STORED,
            Fate.LATER,
        ]
    wait_until(lambda: not any(each.is_alive() for each in listener.visits))
    assert listener.series_being_fed() == {first.SeriesInstanceUID}
    monkeypatch.undo()
    wait_until(lambda: not listener.series_being_fed())
    assert site.trail()[-1]["details"] == {"objects": {"new": 2}}


def settle(site, listener):
    wait_until(lambda: not (listener.series_being_fed() or listener.visits))
    site.work()


@pytest.mark.parametrize("mishap", ["abort", "drop", "stop"])
def test_a_series_that_was_broken_off_waits_for_the_rest(site, listener, node, mishap):
    slices = series()
    with Caller("SCANNER").connect(node, contexts_for([uid.CTImageStorage])) as association:
        for dataset in slices[:10]:
            send(association, dataset)
        if mishap == "abort":
            association.abort()
        elif mishap == "drop":
            association.dul.socket.socket.shutdown(socket.SHUT_RDWR)
        else:
            listener.__exit__()
        wait_until(lambda: not association.is_established)
    settle(site, listener)
    assert (site.jobs(), "broken off" in site.reasons(slices[0])) == ([], True)
    site.take(slices[10:])
    assert site.states() == ["sending"]


@pytest.mark.parametrize("refused", [0, 11])
@pytest.mark.parametrize("fault", ["PixelData", "SeriesInstanceUID"])
def test_a_series_waits_for_an_image_that_was_refused(site, listener, node, refused, fault):
    slices = series()
    lost = slices[refused].pop(fault)
    transmit(slices, node)
    transmit(slices[5:6], node)
    settle(site, listener)
    assert (site.jobs(), "refused an image" in site.reasons(slices[5])) == ([], True)
    slices[refused].add(lost)
    transmit([slices[refused]], node)
    settle(site, listener)
    assert site.states() == ["sending"]


def test_an_echo_does_not_keep_a_series_arriving(site, listener, node):
    contexts = contexts_for([uid.CTImageStorage, Verification])
    with Caller("SCANNER").connect(node, contexts) as association:
        for dataset in series():
            send(association, dataset)
        assert (association.send_c_echo().Status, listener.series_being_fed()) == (0, set())
        site.work()
        association.abort()
    settle(site, listener)
    assert site.states() == ["sending"]


def test_silent_connections_keep_no_sender_out(site, node, monkeypatch):
    monkeypatch.setattr("agent.intake.silent_connections.MOST_SILENT_CONNECTIONS", 80)
    with ExitStack() as stack:
        place = "127.0.0.1", site.port
        silent = [stack.enter_context(socket.create_connection(place, 20)) for _ in range(90)]
        assert transmit(series()[:1], node)[0].fate is Fate.STORED
        assert select.select(silent, [], [], 20)[0][0].recv(1) == b""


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
    settle(site, listener)
    assert [site.verdict(scan[0])["status"] for scan in (whole, cut)] == ["routed", "waiting"]
