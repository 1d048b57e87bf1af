import errno
import resource
import socket
import stat

import pytest
from pydicom import uid
from pynetdicom import AE, build_context
from pynetdicom.sop_class import Verification

from agent.demo.scanner import transmit
from agent.dicom.files import pixels_of, read
from agent.dicom.write.synthetic import new_study
from agent.dimse.scu import Caller, Fate, contexts_for, send
from agent.intake.listener import Listener
from agent.routing.settling import unrouted_series
from pipelines.contract import InputError
from pipelines.imaging.geometry import upright
from tests.support import call, wait_until
from tests.support.patients.scans import save, series, toy_image, values
from tests.support.running import address


@pytest.fixture
def listener(site):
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
    assert entry["code"] == 110104
    assert entry["action"] == "C"
    assert entry["details"] == {"objects": {"new": 12}}
    assert [stat.S_IMODE(path.stat().st_mode) for path in stored(site)] == [0o600] * 12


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
    assert good.fate == Fate.STORED
    assert last.fate == Fate.STORED
    assert len(stored(site)) == 2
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


def test_every_wait_on_a_peer_has_a_limit(listener):
    kinds = ("connection", "acse", "dimse", "network")
    assert all(getattr(listener.ae, f"{kind}_timeout") for kind in kinds)


def test_a_port_in_use_is_named(site, listener):
    with pytest.raises(InputError, match=f"Cannot listen on 127.0.0.1:{site.port}"):
        Listener(site.archive, site.config).__enter__()


def unwritable(*_, **__):
    raise OSError(errno.ENOSPC, "full")


def test_an_acknowledged_image_is_indexed_once_the_index_can_be_written_again(
    site, listener, node, monkeypatch
):
    first, second, third = series()[:3]
    monkeypatch.setattr("agent.intake.receiving.MOST_UNINDEXED", 1)
    with Caller("SCANNER").connect(node, contexts_for([first.SOPClassUID])) as association:
        assert send(association, first).fate is Fate.STORED
        monkeypatch.setattr("agent.archive.instances.filing.append", unwritable)
        assert [send(association, each).fate for each in (second, third)] == [
            Fate.STORED,
            Fate.LATER,
        ]
    wait_until(lambda: not any(each.is_alive() for each in listener.transfers))
    assert listener.series_being_fed() == {first.SeriesInstanceUID}
    monkeypatch.undo()
    wait_until(lambda: not listener.series_being_fed())
    assert site.trail()[-1]["details"] == {"objects": {"new": 2}}


def settle(site, listener):
    wait_until(lambda: not (listener.series_being_fed() or listener.transfers))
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
    assert site.jobs() == []
    assert "broken off" in site.reasons(slices[0])
    site.take(slices[10:])
    assert site.states() == ["sending"]


def test_a_break_that_is_indexed_late_is_still_made_good(site, listener, node, monkeypatch):
    slices = series()
    with Caller("SCANNER").connect(node, contexts_for([uid.CTImageStorage])) as association:
        send(association, slices[0])
        monkeypatch.setattr("agent.archive.instances.filing.append", unwritable)
        for dataset in slices[1:10]:
            send(association, dataset)
        association.abort()
    wait_until(lambda: not any(each.is_alive() for each in listener.transfers))
    assert listener.series_being_fed()
    monkeypatch.undo()
    transmit(slices[10:], node)
    settle(site, listener)
    assert site.states() == ["sending"]


@pytest.mark.parametrize("refused", [0, 11])
@pytest.mark.parametrize("fault", ["PixelData", "SeriesInstanceUID"])
def test_a_series_waits_for_an_image_that_was_refused(site, listener, node, refused, fault):
    slices = series()
    lost = slices[refused].pop(fault)
    transmit(slices, node)
    transmit(slices[5:6], node)
    settle(site, listener)
    assert site.jobs() == []
    assert "refused an image" in site.reasons(slices[5])
    slices[refused].add(lost)
    transmit([slices[refused]], node)
    settle(site, listener)
    assert site.states() == ["sending"]


def test_an_echo_does_not_keep_a_series_arriving(site, listener, node):
    contexts = contexts_for([uid.CTImageStorage, Verification])
    with Caller("SCANNER").connect(node, contexts) as association:
        for dataset in series():
            send(association, dataset)
        assert association.send_c_echo().Status == 0
        assert listener.series_being_fed() == set()
        site.work()
        association.abort()
    settle(site, listener)
    assert site.states() == ["sending"]
