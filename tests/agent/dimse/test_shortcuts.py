"""A caller of this file's own cuts its messages up in every way that the standard allows."""

import copy
import errno
import os
import random
import socket
import stat
import struct
import time
from io import BytesIO
from itertools import pairwise

import pytest
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import decode, encode
from pynetdicom.sop_class import Verification

from agent.demo.scanner import transmit
from agent.dicom.files import read
from agent.dimse import shortcuts
from agent.dimse.scu import Caller, Fate, contexts_for
from agent.dimse.workarounds import connection_of
from agent.intake.listener import Listener
from agent.intake.receiving import Transfer
from tests.support import wait_until
from tests.support.patients.scans import series
from tests.support.running import address

CONTEXT, ABORT = 1, 0x07


@pytest.fixture
def listener(site):
    with Listener(site.archive, site.config) as listener:
        yield listener


def associate(site, max_pdu=16_384):
    """A first request may outrun the shortcuts. After an echo they are in place."""
    scanner = AE("SCANNER")
    scanner.add_requested_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
    scanner.add_requested_context(Verification)
    association = scanner.associate("127.0.0.1", site.port, ae_title="CONTOURD", max_pdu=max_pdu)
    assert association.send_c_echo().Status == 0
    return association


@pytest.fixture
def line(site, listener):
    """The bare socket of an established association."""
    association = associate(site)
    association.dul.kill_dul()
    with connection_of(association) as connection:
        association.dul.join()
        association.join()
        connection.settimeout(20)
        yield connection


def fragment(flags, content):
    return struct.pack(">LBB", len(content) + 2, CONTEXT, flags) + content


def pdu(body):
    return struct.pack(">BxL", 0x04, len(body)) + body


def cut_up(items, rng):
    cuts = sorted(rng.choices(range(len(items) + 1), k=rng.randrange(4)))
    return [items[start:end] for start, end in pairwise([0, *cuts, len(items)])]


def fragments_of(image, number, rng):
    request, message = C_STORE(), C_STORE_RQ()
    request.MessageID, request.AffectedSOPClassUID = number, image.SOPClassUID
    request.AffectedSOPInstanceUID = image.SOPInstanceUID
    message.primitive_to_message(request)
    message.command_set.CommandDataSetType = 0
    fragments = []
    for kind, whole in (
        (1, encode(message.command_set, True, True)),
        (0, encode(image, False, True)),
    ):
        *others, last = cut_up(whole, rng)
        fragments += [*(fragment(kind, each) for each in others), fragment(kind | 2, last)]
    return fragments


def next_pdu(line):
    kind, length = struct.unpack(">BxL", receive(line, 6))
    return kind, receive(line, length)


def receive(line, count):
    content = b""
    while len(content) < count:
        content += line.recv(count - len(content)) or pytest.fail("the node hung up")
    return content


def next_reply(line):
    reply = decode(BytesIO(next_pdu(line)[1][6:]), True, True)
    return reply.MessageIDBeingRespondedTo, reply.Status


@pytest.mark.parametrize("buffer_bytes", [7, 500, 2**20])
def test_images_arrive_whole_however_they_are_cut_up(site, request, monkeypatch, buffer_bytes):
    monkeypatch.setattr(shortcuts, "READ_AHEAD_BYTES", buffer_bytes)
    line, rng, images = request.getfixturevalue("line"), random.Random(buffer_bytes), series()
    for number, image in enumerate(images):
        groups = cut_up(fragments_of(image, number, rng), rng)
        for piece in cut_up(b"".join(pdu(b"".join(each)) for each in groups if each), rng):
            line.sendall(piece)
        assert next_reply(line) == (number, 0)
    stored = [read(path) for path in site.config.data_dir.rglob("*.dcm")]
    assert sorted(stored, key=lambda each: each.InstanceNumber) == images


def test_a_release_that_was_read_with_an_image_is_answered_after_it(line):
    fragments = fragments_of(series()[0], 7, random.Random(0))
    line.sendall(pdu(b"".join(fragments)) + struct.pack(">BxL4x", 0x05, 4))
    assert next_reply(line) == (7, 0)
    assert next_pdu(line)[0] == 0x06


@pytest.mark.parametrize(
    "body",
    [b"\0\0", struct.pack(">LB", 1, CONTEXT), fragment(0, bytes(9))[:-1], fragment(3, b"rubbish!")],
    ids=["half a header", "no flags", "cut off", "no command"],
)
def test_a_faulty_fragment_ends_only_its_own_association(site, line, body):
    line.sendall(pdu(body))
    assert next_pdu(line)[0] == ABORT
    assert transmit(series()[:1], address(site))[0].fate is Fate.STORED


def test_an_image_whose_last_pdu_is_cut_off_is_not_stored(site, listener, line):
    line.sendall(pdu(b"".join(fragments_of(series()[0], 7, random.Random(0))))[:-1])
    line.shutdown(socket.SHUT_WR)
    wait_until(lambda: not (listener.series_being_fed() or listener.transfers))
    assert [*site.config.data_dir.rglob("*.dcm")] == []


@pytest.mark.parametrize(("pdu_bytes", "built"), [(0, 0), (16_384, 0), (64, 1)])
@pytest.mark.parametrize(("pixels", "status"), [(None, 0), (b"\0\0", 0xC000)])
def test_a_reply_is_not_built_as_a_data_set_if_it_fits_a_pdu(
    site, listener, pdu_bytes, built, pixels, status
):
    association, messages, image = associate(site, pdu_bytes), [], series()[0]
    (acceptor,) = listener.transfers
    acceptor.bind(evt.EVT_DIMSE_SENT, messages.append)
    image.PixelData = pixels or image.PixelData
    reply = association.send_c_store(image)
    association.release()
    assert reply.Status == status
    assert ("cut off" in reply.get("ErrorComment", "")) == bool(status)
    assert len(messages) == built


@pytest.mark.parametrize("pdu_bytes", [16_384, 64], ids=["directly", "by pynetdicom"])
def test_an_image_and_its_folder_are_synced_before_the_reply(
    site, listener, monkeypatch, pdu_bytes
):
    """Killing a process loses nothing from the page cache, so no crash test can show this."""
    synced, fsync = set(), os.fsync

    def note(handle):
        time.sleep(0.02)  # so that a reply that does not wait comes first
        fsync(handle)
        found = os.fstat(handle)
        if stat.S_ISDIR(found.st_mode):
            synced.update((found.st_ino, each.name) for each in os.scandir(handle))
        else:
            synced.add((found.st_ino, found.st_size))

    monkeypatch.setattr(os, "fsync", note)
    association = associate(site, pdu_bytes)
    for count, image in enumerate(series()[:3], 1):
        assert association.send_c_store(image).Status == 0
        by_then, paths = set(synced), [*site.config.data_dir.rglob("*.dcm")]
        assert len(paths) == count
        for path in paths:
            assert (path.stat().st_ino, path.stat().st_size) in by_then
            assert (path.parent.stat().st_ino, path.name) in by_then
    association.release()


@pytest.mark.parametrize("is_failing", [stat.S_ISREG, stat.S_ISDIR], ids=["file", "folder"])
def test_an_image_that_cannot_be_synced_is_refused(site, listener, monkeypatch, is_failing):
    def fail(handle):
        if is_failing(os.fstat(handle).st_mode):
            raise OSError(errno.EIO, "Input/output error")

    association, (first, second, *_) = associate(site), series()
    assert association.send_c_store(first).Status == 0
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        assert association.send_c_store(second).Status == 0xA700
    association.release()


def test_a_slow_disk_does_not_count_as_the_callers_silence(site, listener, monkeypatch):
    keep = Transfer.keep

    def keep_slowly(transfer, content):
        acceptor.network_timeout = 0.2
        time.sleep(0.4)
        acceptor.network_timeout = 60
        keep(transfer, content)

    monkeypatch.setattr(Transfer, "keep", keep_slowly)
    association = associate(site)
    (acceptor,) = listener.transfers
    assert association.send_c_store(series()[0]).get("Status") == 0
    association.release()


def test_an_idle_association_is_not_polled_each_millisecond(site, listener):
    looks = []
    with Caller("SCANNER").connect(address(site), contexts_for([Verification])) as association:
        assert association.send_c_echo().Status == 0
        (acceptor,) = listener.transfers
        acceptor.dul.idle_timer_expired = lambda: looks.append(time.monotonic())  # once a round
        wait_until(lambda: len(looks) > 5)
    # The echo's answer may still cut one round short.
    assert sorted(b - a for a, b in pairwise(looks[:6]))[1] >= shortcuts.PAUSE_SECONDS / 2


def test_associations_share_the_supported_contexts_and_change_none(site, listener):
    (server,) = listener.ae._servers
    before = copy.deepcopy([vars(each) for each in server.contexts])
    association = associate(site)
    (acceptor,) = listener.transfers
    association.release()
    assert acceptor.acceptor.supported_contexts[0] is server.contexts[0]
    assert [vars(each) for each in server.contexts] == before
